#include "ctl/cli/cli.h"
const struct verb verb_report = { .name = "report", .summary = "", .help = "" };
