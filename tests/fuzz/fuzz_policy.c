/* SPDX-License-Identifier: MIT */
/*
 * The policy's reader and editor. An input is the text of a policy and perhaps, after a NUL, an
 * edit: a header without its brackets, then lines of "KEY=VALUE", "KEY" to remove it, or "*".
 * A text with form feeds is also read as several files, which those part.
 */
#include "core/policy/edit.h"
#include "core/policy/ini.h"
#include "core/policy/parse.h"
#include "core/policy/rights.h"
#include "tests/fuzz/fuzz.h"

static struct gq_policy *policy_of(const struct gq_file *file)
{
	struct gq_error error = { "" };
	struct gq_policy *policy;
	int ret = gq_policy_parse("p.ini", file->data, file->len, &policy, &error);

	return succeeded(ret, &error) ? policy : NULL;
}

static bool settings_agree(enum gq_key key, const struct gq_setting *a, const struct gq_setting *b)
{
	static char left[2 * GQ_INI_LINE_MAX], right[2 * GQ_INI_LINE_MAX];
	struct gq_text texts[] = { gq_text_on(left, sizeof(left)),
				   gq_text_on(right, sizeof(right)) };

	if (!a || !b)
		return a == b;
	gq_setting_print(key, a, &texts[0]);
	gq_setting_print(key, b, &texts[1]);
	must(is_harmless(left));
	return !strcmp(left, right);
}

/* Checks that @b has every setting of @a, except in the section of @edit, which may be NULL. */
static void inclusion_check(const struct gq_policy *a, const struct gq_policy *b,
			    const struct gq_edit *edit)
{
	for (size_t i = 0; i < a->count; i++) {
		const struct gq_section *ours = a->sections[i];
		const struct gq_section *theirs = gq_policy_section(b, ours->kind, ours->name);

		if (edit && ours == gq_policy_section(a, edit->header.kind, edit->header.name))
			continue;
		must(theirs);
		for (int key = 0; key < GQ_KEYS; key++)
			must(settings_agree(key, gq_section_setting(ours, key),
					    gq_section_setting(theirs, key)));
	}
}

static struct gq_policy *normal_form_parse(struct gq_policy *policy)
{
	struct gq_file normal;
	struct gq_policy *again;
	FILE *out = open_memstream(&normal.data, &normal.len);

	must(out);
	gq_policy_print(policy, out);
	must(!fclose(out));
	again = policy_of(&normal);
	must(again);
	free(normal.data);
	return again;
}

static void normal_form_check(struct gq_policy *policy)
{
	struct gq_policy *again = normal_form_parse(policy);

	inclusion_check(policy, again, NULL);
	inclusion_check(again, policy, NULL);
	gq_policy_put(again);
}

static void rights_derive(const struct gq_policy *policy)
{
	struct gq_principal groups[] = { { 100, (char *)"phd" }, { 101, (char *)"lab" } };
	struct gq_identity alice = { { 1000, (char *)"alice" }, groups, ARRAY_SIZE(groups) };
	struct gq_rights rights;

	gq_rights_of(&(struct gq_subject){ policy, &alice, 1800000000 }, &rights);
	must(rights.mode <= GQ_MODE_OFF);
}

/* Checks that each setting of the file @number, parsed alone, is in @merged or has given way. */
static void file_check(const struct gq_policy *merged, const struct gq_file *text, size_t number)
{
	struct gq_policy *alone = policy_of(text);

	for (size_t i = 0; alone && i < alone->count; i++) {
		const struct gq_section *ours = alone->sections[i];
		const struct gq_section *theirs = gq_policy_section(merged, ours->kind, ours->name);

		while (gq_kind_is_grant(ours->kind) && gq_line_file(theirs->line) > number)
			theirs = theirs->earlier;
		for (int key = 0; key < GQ_KEYS; key++) {
			const struct gq_setting *own = gq_section_setting(ours, key);
			const struct gq_setting *won = gq_section_setting(theirs, key);

			if (gq_kind_is_grant(ours->kind))
				must(settings_agree(key, own, won));
			if (!own || gq_line_file(won->line) > number)
				continue;
			must(won->line == gq_line_make(number, own->line));
			must(settings_agree(key, own, won));
		}
	}
	gq_policy_put(alone);
}

static void merge_check(const struct gq_file *whole)
{
	static char names[][8] = { "", "a.ini", "b.ini", "c.ini" };
	char *copy = copy_of(whole->data, whole->len), *rest = copy, *part;
	struct gq_error error = { "" };
	struct gq_texts texts = { 0 };
	struct gq_policy *merged;

	for (; texts.count < ARRAY_SIZE(names) && (part = strsep(&rest, "\f")); texts.count++)
		texts.list[texts.count] =
			(struct gq_named_text){ texts.count ? names[texts.count] : NULL,
						{ part, strlen(part), 0 } };
	if (texts.count > 1 &&
	    succeeded(gq_policy_parse_all("p.ini", &texts, &merged, &error), &error)) {
		for (size_t i = 0; i < texts.count; i++)
			file_check(merged, &texts.list[i].file, i);
		rights_derive(merged);
		gq_policy_put(normal_form_parse(merged));
		gq_policy_put(merged);
	}
	free(copy);
}

/* Parses the edit in @script. The name in @edit->header then points into @script. */
static bool edit_parse(char *script, struct gq_edit *edit)
{
	struct gq_error error = { "" };
	char *value;

	if (!succeeded(gq_header_parse(strsep(&script, "\n"), &edit->header, &error), &error))
		return false;
	while ((value = strsep(&script, "\n"))) {
		const char *word = strsep(&value, "=");
		int key = gq_key_parse(word, edit->header.kind, &error);

		edit->clear |= !strcmp(word, "*");
		if (key >= 0 && !value)
			edit->removed[key] = true;
		else if (key >= 0 && !succeeded(gq_edit_set(edit, key, value, &error), &error))
			return false;
	}
	return true;
}

static void section_check(const struct gq_edit *edit, const struct gq_policy *before,
			  const struct gq_policy *after)
{
	const struct gq_header *header = &edit->header;
	const struct gq_section *old = gq_policy_section(before, header->kind, header->name);
	const struct gq_section *new = gq_policy_section(after, header->kind, header->name);

	for (int key = 0; key < GQ_KEYS; key++) {
		const struct gq_setting *wanted = gq_section_setting(old, key);
		struct gq_setting asked = { 0 };
		struct gq_error error;

		if (edit->values[key]) {
			char *value = copy_of(edit->values[key], strlen(edit->values[key]));

			must(!gq_setting_parse(key, value, &asked, &error));
			free(value);
			asked.line = 1;
			wanted = &asked;
		} else if (edit->clear || edit->removed[key]) {
			wanted = NULL;
		}
		must(settings_agree(key, wanted, gq_section_setting(new, key)));
		gq_setting_release(key, &asked);
	}
}

/*
 * Whether @edit must turn a valid policy into a valid one. Some edits need not, because of rules
 * that span settings: a grant needs an end, and aliases and GPUs can clash.
 */
static bool edit_is_always_valid(const struct gq_edit *edit, const struct gq_policy *policy)
{
	enum gq_section_kind kind = edit->header.kind;

	if (kind == GQ_SECTION_USER)
		return !edit->values[GQ_KEY_ALIASES] && !policy->has_aliases;
	return !gq_kind_is_grant(kind) && kind != GQ_SECTION_GPU && !edit->values[GQ_KEY_ALIASES];
}

/* Returns the next line of *@text that is only a comment, or NULL. */
static const char *comment_next(char **text)
{
	char *line;

	while ((line = strsep(text, "\r\n")))
		if (strspn(line + strspn(line, " \t"), ";#"))
			break;
	return line;
}

static void comments_check(const struct gq_file *before, const struct gq_file *after)
{
	char *old = copy_of(before->data, before->len), *new = copy_of(after->data, after->len);
	char *rest = old;
	const char *comment, *at = new;

	while ((comment = comment_next(&rest))) {
		at = strstr(at, comment);
		must(at);
		at += strlen(comment);
	}
	free(new);
	free(old);
}

/* @policy is NULL if @before is not a valid policy. The edit may then still make it one. */
static void edit_check(const struct gq_edit *edit, const struct gq_file *before,
		       const struct gq_policy *policy)
{
	struct gq_error error = { "" };
	struct gq_policy *edited;
	struct gq_file after;

	if (!succeeded(gq_edit_apply(edit, "p.ini", before, &after, &error), &error)) {
		must(!policy);
		return;
	}
	comments_check(before, &after);
	edited = policy_of(&after);
	must(edited || !policy || !edit_is_always_valid(edit, policy));
	if (edited && policy) {
		inclusion_check(policy, edited, edit);
		inclusion_check(edited, policy, edit);
		section_check(edit, policy, edited);
	}
	gq_policy_put(edited);
	free(after.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t len = strnlen((const char *)data, size);
	struct gq_file whole = { .data = (char *)data, .len = size };
	struct gq_file file = { .data = copy_of(data, len), .len = len };
	struct gq_policy *policy = policy_of(&file);

	if (len < size) {
		char *script = copy_of(data + len + 1, size - len - 1);
		struct gq_edit edit = { 0 };

		must(!policy_of(&whole));
		if (edit_parse(script, &edit))
			edit_check(&edit, &file, policy);
		gq_edit_release(&edit);
		free(script);
	}
	if (policy) {
		rights_derive(policy);
		normal_form_check(policy);
	}
	gq_policy_put(policy);
	merge_check(&file);
	free(file.data);
	return 0;
}
