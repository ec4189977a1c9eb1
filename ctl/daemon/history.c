#include "ctl/daemon/history.h"
void history_init(void)
{
}
void history_tick(void)
{
}
void history_stop(void)
{
}
const char *history_warning(void)
{
	return NULL;
}
void history_case(json_t *record)
{
	json_decref(record);
}
void history_job_ended(const struct job *job)
{
}
void history_policy_changed(const struct user *by, const char *what)
{
}
