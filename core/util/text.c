/* SPDX-License-Identifier: MIT */
#include "core/util/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

struct gq_text gq_text_on(char *buf, size_t size)
{
	buf[0] = '\0';
	return (struct gq_text){ .buf = buf, .size = size };
}

void gq_text_vadd(struct gq_text *text, const char *fmt, va_list args)
{
	int len = vsnprintf(text->buf + text->len, text->size - text->len, fmt, args);

	if (len > 0)
		text->len = min_u64(text->len + len, text->size - 1);
}

void gq_text_add(struct gq_text *text, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	gq_text_vadd(text, fmt, args);
	va_end(args);
}

bool gq_format(char *buf, size_t size, const char *fmt, ...)
{
	va_list args;
	int len;

	va_start(args, fmt);
	len = vsnprintf(buf, size, fmt, args);
	va_end(args);
	return len >= 0 && (size_t)len < size;
}

/* Returns the length of the UTF-8 sequence at @str, or 0 if it is malformed. */
static size_t utf8_decode(const unsigned char *str, uint32_t *code)
{
	static const uint32_t lowest[] = { 0, 0, 0x80, 0x800, 0x10000 };
	size_t len = 0;

	while (len < 5 && (str[0] & (0x80 >> len)))
		len++;
	*code = str[0] & (0x7f >> len);
	if (len == 0)
		return 1;
	if (len == 1 || len == 5)
		return 0;

	for (size_t i = 1; i < len; i++) {
		if ((str[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (str[i] & 0x3f);
	}
	if (*code < lowest[len] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff))
		return 0;
	return len;
}

/* Whether the character @code is a control character, or breaks or reorders lines. */
static bool is_harmful(uint32_t code)
{
	bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
	bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);

	return control || layout;
}

char *gq_text_clean(char *str)
{
	unsigned char *in = (unsigned char *)str, *out = in;

	while (*in) {
		uint32_t code;
		size_t len = utf8_decode(in, &code);

		if (!len || is_harmful(code)) {
			*out++ = *in == '\t' ? ' ' : '?';
			in += len ?: 1;
			continue;
		}
		while (len--)
			*out++ = *in++;
	}
	*out = '\0';
	return str;
}

void gq_text_copy(char *dst, const char *src, size_t size)
{
	size_t len = strnlen(src, size - 1);

	memcpy(dst, src, len);
	dst[len] = '\0';
	gq_text_clean(dst);
}

void gq_text_shorten(char *dst, const char *src, size_t size)
{
	size_t len = size - sizeof("...");

	if (strlen(src) < size) {
		gq_text_copy(dst, src, size);
		return;
	}
	while (len && (src[len] & 0xc0) == 0x80)
		len--;
	gq_format_clean(dst, size, "%.*s...", (int)len, src);
}

unsigned int gq_text_distance(const char *a, const char *b)
{
	size_t a_len = strlen(a), b_len = strlen(b);
	unsigned int row[64];

	if (b_len >= ARRAY_SIZE(row))
		return b_len;
	for (size_t j = 0; j <= b_len; j++)
		row[j] = j;

	for (size_t i = 0; i < a_len; i++) {
		unsigned int diagonal = row[0]++;

		for (size_t j = 0; j < b_len; j++) {
			unsigned int replace = diagonal + (strncasecmp(a + i, b + j, 1) != 0);

			diagonal = row[j + 1];
			row[j + 1] = min_u64(replace, min_u64(row[j], diagonal) + 1);
		}
	}
	return row[b_len];
}

static PRINTF(3, 0) void clean_vformat(char *buf, size_t size, const char *fmt, va_list args)
{
	struct gq_text text = gq_text_on(buf, size);

	gq_text_vadd(&text, fmt, args);
	gq_text_clean(buf);
}

void gq_format_clean(char *buf, size_t size, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	clean_vformat(buf, size, fmt, args);
	va_end(args);
}

int gq_fail(struct gq_error *error, int ret, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	if (error)
		clean_vformat(error->text, sizeof(error->text), fmt, args);
	va_end(args);
	return ret;
}

int gq_fail_errno(struct gq_error *error, const char *fmt, ...)
{
	int cause = errno ?: EIO;
	char what[sizeof(error->text) - 64] = "";
	va_list args;

	va_start(args, fmt);
	vsnprintf(what, sizeof(what), fmt, args);
	va_end(args);
	return gq_fail(error, -cause, "%s: %s", what, strerror(cause));
}

int gq_fail_at(struct gq_error *error, int ret, const char *name, unsigned int line,
	       const struct gq_error *cause)
{
	if (!name)
		return gq_fail(error, ret, "%s", cause->text);
	return gq_fail(error, ret, "%s:%u: %s", name, line, cause->text);
}
