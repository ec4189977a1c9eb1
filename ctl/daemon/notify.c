#include "ctl/daemon/notify.h"
void notify(const char *event, const struct user *user, const struct process *process, int gpu,
	    const char *text)
{
}
void notify_idle(const struct process *process)
{
}
const char *notify_warning(void)
{
	return NULL;
}
void notify_tick(void)
{
}
