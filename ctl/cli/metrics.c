#include "ctl/cli/cli.h"
const struct verb verb_metrics = { .name = "metrics", .summary = "", .help = "" };
