#include "ctl/daemon/cases.h"
void case_close(struct process *process)
{
}
void cases_tick(void)
{
}
json_t *verb_why(struct call *call)
{
	return NULL;
}
json_t *cases_recent(void)
{
	return json_array();
}
