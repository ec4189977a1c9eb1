#include "ctl/cli/cli.h"
const struct verb verb_why = { .name = "why", .summary = "", .help = "" };
