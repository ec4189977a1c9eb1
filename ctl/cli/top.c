#include "ctl/cli/cli.h"
const struct verb verb_top = { .name = "top", .summary = "", .help = "" };
