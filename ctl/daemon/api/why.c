/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/why.h"

#include "ctl/daemon/api/status.h"
#include "ctl/daemon/owner/titles.h"
#include "ctl/daemon/why/failures.h"

json_t *verb_why(struct call *call)
{
	struct failures_query query = { .uid = call->user->identity.user.id };
	struct user *user;

	if (json_unpack(call->request, "{s?I s?I s?s s?b}", "pid", &query.pid, "uid", &query.uid,
			"job", &query.job, "latest", &query.latest) ||
	    query.uid != (uid_t)query.uid)
		return call_failure("bad request");
	user = user_find((uid_t)query.uid);
	if (user)
		query.uid = user_person(user)->identity.user.id;

	return json_pack("{sI so so}", "uid", query.uid, "policy", status_policy(), "cases",
			 failures_find(&query));
}

json_t *verb_titles(struct call *call)
{
	json_t *titles = json_array(), *task;
	size_t i;

	json_array_foreach(json_object_get(call->request, "tasks"), i, task) {
		struct gq_task_id id = { (pid_t)json_integer_value(json_array_get(task, 0)),
					 json_integer_value(json_array_get(task, 1)) };

		json_array_append_new(titles, status_text(title_find(user_person(call->user), id)));
	}
	return json_pack("{so}", "titles", titles);
}
