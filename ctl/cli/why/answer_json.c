/* SPDX-License-Identifier: MIT */
#include "ctl/cli/why/answer_json.h"

#include "ctl/cli/common/json.h"
#include "ctl/cli/findings/advice.h"
#include "ctl/cli/findings/diagnose.h"
#include "ctl/cli/why/end.h"

static json_t *holders_json(const struct record *record)
{
	json_t *list = json_array();

	for_each_holder(holder, record)
		json_array_append_new(
			list, json_pack("{si ss ss ss? sI s[s*s*s*s*s*]}", "pid", holder->pid,
					"user", holder->user, "command", holder->command, "title",
					holder->title, "current", (json_int_t)holder->bytes,
					"flags", holder->dead ? "dead" : NULL,
					holder->stopped_ms ? "stopped" : NULL,
					holder->stray_context ? "stray_context" : NULL,
					holder->idle_ms ? "idle" : NULL,
					holder->orphan ? "orphan" : NULL));
	return list;
}

/* In JSON the advice ends with the command, so that it is whole without the field "command". */
static json_t *findings_json(const struct findings *findings)
{
	json_t *list = json_array();

	for (size_t i = 0; i < findings->count; i++) {
		const struct finding *finding = &findings->list[i];
		const char *command = *finding->command ? finding->command : NULL;

		json_array_append_new(list, json_pack("{ss ss ss++ ss?}", "kind", finding->kind,
						      "text", finding->text, "advice",
						      finding->advice, command ? " " : "",
						      finding->command, "command", command));
	}
	return list;
}

static json_t *notes_json(const struct record *record)
{
	json_t *list = json_array();
	struct notes notes;

	advice_notes(record, &notes);
	for (size_t i = 0; i < notes.count; i++)
		json_array_append_new(list, json_string(notes.list[i]));
	return list;
}

static void field_copy(json_t *to, const json_t *from, const char *key)
{
	json_object_set(to, key, json_object_get(from, key) ?: json_null());
}

json_t *answer_json(struct answer chosen, const struct record *latest)
{
	static const char *const copied[] = { "time",     "pid",       "user",      "job",
					      "gpu",      "requested", "cause",     "message",
					      "failures", "outcome",   "slurm_job", "container",
					      "retries",  "by",        "sudo_user", "rule" };
	const json_t *json = chosen.main ?: chosen.result;
	json_t *answer = json_pack("{si}", "version", WHY_VERSION);
	struct findings findings;
	struct record record;

	record_read_current(&record, json);
	if (record_is_end(json))
		end_diagnose(json, &findings);
	else
		diagnose(&record, &findings);
	for (size_t i = 0; i < ARRAY_SIZE(copied); i++)
		field_copy(answer, json, copied[i]);
	field_copy(answer, json_object_get(json, "self"), "title");
	field_copy(answer, chosen.result, "result");
	field_copy(answer, chosen.result, "exit_code");
	field_copy(answer, chosen.result, "signal");
	json_object_update_new(
		answer,
		json_pack("{ss? so? so? so? so so so ss? ss?}", "command",
			  json ? record.self.command : NULL, "current",
			  json ? json_integer((json_int_t)record.self.bytes) : NULL, "peak",
			  json ? json_integer((json_int_t)record.peak) : NULL, "max",
			  record.has_limit ? json_integer((json_int_t)record.limit.max) : NULL,
			  "holders", holders_json(&record), "findings", findings_json(&findings),
			  "notes", notes_json(latest ?: &record), "framework",
			  gq_framework_name(record.self.framework), "allocator",
			  gq_allocator_name(record.self.allocator)));
	return answer;
}
