#include "ctl/cli/cli.h"
const struct verb verb_kill = { .name = "kill", .summary = "", .help = "" };
