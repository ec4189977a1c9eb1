/* SPDX-License-Identifier: MIT */
#include "ctl/cli/hosts/answer.h"

#include <sys/wait.h>

#include "core/protocol/messages.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"

#define ANSWER_VERSION 1
#define TRIES_MAX 1000  /* of opening braces, in the search for the answer */
#define MEMORY_FACTOR 4 /* the parsed answer may take this many times the bound on its text */
#define LINE_SIZE 256
#define EXIT_NOT_FOUND 127 /* of the host's shell */
#define EXIT_SSH_FAILED 255

#define OLDER "its gpuquota is older than this one"
#define MUST_NOT_ASK "'ssh %s true' must work without asking anything"

/* A parsed "{}," takes 70 times its length, so the bound on the text is not enough. */
static uint64_t memory_left;

static void *malloc_within_bound(size_t size)
{
	memory_left = sub_floor(memory_left, size);
	return memory_left ? malloc(size) : NULL;
}

/*
 * Returns the last object on @call's stdout that has a "version", or NULL. The host's shell may
 * print anything before it, even JSON, and need not end its last line.
 */
static json_t *object_find(const struct ssh_call *call)
{
	const struct ssh_stream *out = &call->out;
	json_t *found = NULL;
	size_t at = 0;

	memory_left = MEMORY_FACTOR * (uint64_t)call->out_max;
	json_set_alloc_funcs(malloc_within_bound, free);
	for (int tries = 0; tries < TRIES_MAX && at < out->len; tries++) {
		const char *brace = memchr(out->data + at, '{', out->len - at);
		json_error_t stop;
		json_t *object;

		if (!brace)
			break;
		at = brace - out->data;
		object = json_loadb(brace, out->len - at, JSON_DISABLE_EOF_CHECK, &stop);
		/* The character that has stopped the parser may be the start of the answer. */
		at += stop.position > 1 ? stop.position - 1 : 1;
		if (json_is_integer(json_object_get(object, "version"))) {
			json_decref(found);
			found = object;
		} else {
			json_decref(object);
		}
	}
	json_set_alloc_funcs(malloc, free);
	return found;
}

static bool is_clean(const char *text)
{
	char clean[PATH_MAX];

	gq_text_copy(clean, text, sizeof(clean));
	return !strcmp(clean, text);
}

static void string_clean(json_t *string)
{
	char clean[PATH_MAX];

	gq_text_shorten(clean, json_string_value(string), sizeof(clean));
	json_string_set(string, clean);
}

/* Cleans the strings in @value, and removes fields with unclean keys. Jansson bounds the depth. */
static void value_clean(json_t *value) /* NOLINT(misc-no-recursion) */
{
	const char *key;
	json_t *field;
	void *next;

	if (json_is_string(value))
		string_clean(value);
	rows_for_each(item, value)
		value_clean(item);
	json_object_foreach_safe(value, next, key, field)
	{
		if (is_clean(key))
			value_clean(field);
		else
			json_object_del(value, key);
	}
}

/* Whether @line states a cause. The lines after it, if any, only give advice or its effects. */
static bool states_cause(const char *line)
{
	if (text_after(line, GQ_MESSAGE_PREFIX))
		return !text_after(line, GQ_MESSAGE_PREFIX GQ_MESSAGE_WARNING);
	return text_after(line, "ssh: ") || strstr(line, ": open failed: ") ||
	       strstr(line, ": Permission denied (") || text_after(line, "Host key verification");
}

/* Puts in @line the first line of @err that states a cause, or else the last one, or "". */
static void complaint_find(const struct ssh_stream *err, char line[LINE_SIZE])
{
	*line = '\0';
	for (size_t at = 0, len; at < err->len && !states_cause(line); at += len + 1) {
		len = strcspn(err->data + at, "\r\n");
		if (len)
			gq_text_copy(line, err->data + at, min_u64(len + 1, LINE_SIZE));
	}
}

/* Words the failure of a @call whose ssh has exited, and not with 0. */
static void failure_explain(const struct ssh_call *call, struct gq_error *trouble)
{
	int code = WEXITSTATUS(call->status);
	char line[LINE_SIZE];
	const char *own;

	complaint_find(&call->err, line);
	own = text_after(line, GQ_MESSAGE_PREFIX);
	if (WIFSIGNALED(call->status))
		gq_error_set(trouble, "ssh was ended: %s", strsignal(WTERMSIG(call->status)));
	else if (own && code == EXIT_USAGE &&
		 (text_after(own, "unknown option") || text_after(own, "unknown verb")))
		gq_error_set(trouble, OLDER " (%s); upgrade it", own);
	else if (own)
		gq_error_set(trouble, "%s", own);
	else if (code == EXIT_NOT_FOUND && (!*line || strstr(line, "not found")))
		gq_error_set(trouble, "gpuquota is not installed there, or not in ssh's PATH");
	else if (code == EXIT_SSH_FAILED && (strstr(line, "denied (") || strstr(line, "Host key")))
		gq_error_set(trouble, "%.*s; " MUST_NOT_ASK,
			     (int)strlen(line) - (line[strlen(line) - 1] == '.'), line, call->host);
	else if (*line)
		gq_error_set(trouble, "%s", line);
	else
		gq_error_set(trouble, "%s failed with the status %d, and gave no reason",
			     code == EXIT_SSH_FAILED ? "ssh" : "gpuquota", code);
}

/* Returns why @answer cannot be shown, or NULL if it can. */
static const char *answer_fault(const json_t *answer, const char *list)
{
	if (field_number(answer, "version") > ANSWER_VERSION)
		return "its gpuquota is newer than this one, and answers in another form";
	/* The releases that do not name their host also lack figures of the tables. */
	if (answer && !json_object_get(answer, "host"))
		return OLDER "; upgrade it";
	if (field_number(answer, "version") != ANSWER_VERSION || !field_text(answer, "host") ||
	    !json_is_array(json_object_get(answer, list)))
		return "what it sent is not an answer of gpuquota";
	return NULL;
}

json_t *answer_read(const struct ssh_call *call, const char *list, int64_t timeout_ms,
		    struct gq_error *trouble)
{
	json_auto_t *answer = call->end == SSH_FLOODED ? NULL : object_find(call);
	const char *fault = answer_fault(answer, list);

	/* A whole answer counts after a timeout too, since a login script can keep ssh open. */
	*trouble->text = '\0';
	if (call->end == SSH_EXITED && call->status)
		failure_explain(call, trouble);
	else if (fault && (call->end == SSH_FLOODED || !memory_left))
		gq_error_set(trouble,
			     "its answer is too large; ask for less, or run gpuquota there");
	else if (!answer && call->end == SSH_TIMED_OUT)
		gq_error_set(trouble, "no answer within %s; --timeout gives it longer",
			     gq_time_exact(timeout_ms).str);
	else if (fault)
		gq_error_set(trouble, "%s", fault);
	if (fault)
		return NULL;
	value_clean(answer);
	return json_incref(answer);
}
