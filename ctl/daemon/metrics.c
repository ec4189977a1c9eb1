#include "ctl/daemon/metrics.h"
json_t *verb_metrics(struct call *call)
{
	return NULL;
}
void metrics_tick(void)
{
}
const char *metrics_warning(void)
{
	return NULL;
}
