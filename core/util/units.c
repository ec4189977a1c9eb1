/* SPDX-License-Identifier: MIT */
/* This uses only integers, so the host program's locale and rounding mode do not matter. */
#include "core/util/units.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define PERCENT_PPM (GQ_WHOLE_PPM / 100)
#define TIME_MAX_MS (INT64_C(100) * 365 * 86400000)

static const char units[] = "BKMGTP";

/* The number @digits / @scale. */
struct decimal {
	unsigned __int128 digits;
	uint64_t scale;
};

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/*
 * Parses the number at @str, and returns its end. A number that is too large stays too large, and
 * does not wrap around.
 */
static const char *decimal_parse(const char *str, struct decimal *number)
{
	*number = (struct decimal){ .scale = 1 };
	for (; is_digit(*str); str++)
		if (number->digits <= UINT64_MAX)
			number->digits = number->digits * 10 + (*str - '0');
	if (*str != '.' || !is_digit(str[1]))
		return str;

	for (str++; is_digit(*str); str++) {
		if (number->scale >= UINT64_C(1000000000000000000))
			continue;
		number->digits = number->digits * 10 + (*str - '0');
		number->scale *= 10;
	}
	return str;
}

/* Returns the unit's power of two, or -1. */
static int unit_shift(const char *unit)
{
	static const char *const tails[] = { "", "B", "i", "iB" };

	if (!strcasecmp(unit, "B"))
		return 0;
	for (int i = 1; units[i]; i++) {
		if (strncasecmp(unit, &units[i], 1) != 0)
			continue;
		for (size_t j = 0; j < ARRAY_SIZE(tails); j++)
			if (!strcasecmp(unit + 1, tails[j]))
				return 10 * i;
	}
	return -1;
}

/* Fills in @size from @number and @unit. Returns NULL, or what is wrong. */
static const char *size_from(struct decimal number, const char *unit, struct gq_size *size)
{
	unsigned __int128 whole = number.digits / number.scale;
	unsigned __int128 fraction = number.digits % number.scale;
	int shift = unit_shift(unit);

	if (!strcmp(unit, "%")) {
		if (number.digits > (unsigned __int128)number.scale * 100)
			return "is more than 100%";
		size->ppm = number.digits * PERCENT_PPM / number.scale;
		return NULL;
	}
	if (*unit == ',' && is_digit(unit[1]))
		return "has a comma; write 1.5G or 1500M";
	if (!*unit)
		return number.digits ? "has no unit; write 512M, 8G or 4096B" : NULL;
	if (shift < 0)
		return "has an unknown unit; write 512M, 8G or 4096B";
	if (!shift && fraction)
		return "is not a whole number of bytes";
	if (whole > (uint64_t)INT64_MAX >> shift)
		return "is too large; write max for no limit";

	size->bytes = (whole << shift) + (fraction << shift) / number.scale;
	return NULL;
}

int gq_size_parse(const char *str, struct gq_size *size, struct gq_error *error)
{
	struct gq_size parsed = { 0 };
	struct decimal number;
	const char *end = decimal_parse(str, &number), *fault = NULL;

	if (!strcasecmp(str, "max") || !strcasecmp(str, "unlimited"))
		parsed.bytes = GQ_UNLIMITED;
	else if (!*str)
		return gq_fail(error, -EINVAL, "the size is empty; write 8G, or max for no limit");
	else if (*str == '-')
		fault = "is negative; write max for no limit";
	else if (end == str)
		fault = "is not a size; write 512M, 1.5G, 0 or max";
	else
		fault = size_from(number, end + strspn(end, " \t"), &parsed);

	if (fault)
		return gq_fail(error, -EINVAL, "'%.64s' %s", str, fault);
	*size = parsed;
	return 0;
}

uint64_t gq_size_bytes(struct gq_size size, uint64_t capacity)
{
	return size.bytes ?: (unsigned __int128)capacity * size.ppm / GQ_WHOLE_PPM;
}

struct gq_unit_text gq_size_human(uint64_t bytes)
{
	struct gq_unit_text out = { "max" };
	unsigned int unit = 1;
	uint64_t tenths;

	if (bytes == GQ_UNLIMITED)
		return out;
	if (bytes < GQ_KIB) {
		gq_format(out.str, sizeof(out.str), "%" PRIu64 " B", bytes);
		return out;
	}

	for (;; unit++) {
		tenths = (((unsigned __int128)bytes * 20 >> 10 * unit) + 1) / 2;
		if (tenths < 10235 || !units[unit + 1])
			break;
	}
	/* Below a GiB, show a decimal only after a single digit, and only if it is not 0. */
	if (unit >= 3 || (tenths < 100 && tenths % 10))
		gq_format(out.str, sizeof(out.str), "%" PRIu64 ".%" PRIu64 " %ciB", tenths / 10,
			  tenths % 10, units[unit]);
	else
		gq_format(out.str, sizeof(out.str), "%" PRIu64 " %ciB", (tenths + 5) / 10,
			  units[unit]);
	return out;
}

struct gq_unit_text gq_size_at(uint64_t bytes, enum gq_precision precision)
{
	unsigned int unit = GQ_TO_BYTES - precision;
	struct gq_unit_text out;
	uint64_t step;

	/* Long numbers are hard to read, so a size that is exact in MiB or GiB stays in those. */
	if (precision > GQ_TO_MIB && bytes % GQ_MIB == 0)
		unit = GQ_TO_BYTES - (bytes % GQ_GIB ? GQ_TO_MIB : GQ_ROUNDED);
	step = UINT64_C(1) << 10 * unit;
	/* Below 1000 steps, the rounded form is at least as fine. */
	if (step == GQ_GIB || bytes == GQ_UNLIMITED || bytes < 1000 * step)
		return gq_size_human(bytes);
	gq_format(out.str, sizeof(out.str), "%" PRIu64 " %c%s",
		  bytes / step + (bytes % step >= (step + 1) / 2), units[unit], unit ? "iB" : "");
	return out;
}

/* Returns the size that a reader takes from gq_size_at(). */
static unsigned __int128 size_as_read(uint64_t bytes, enum gq_precision precision)
{
	struct gq_size size = { .bytes = bytes };

	gq_size_parse(gq_size_at(bytes, precision).str, &size, NULL);
	return size.bytes;
}

static bool shows_excess(uint64_t held, uint64_t asked, unsigned int count, uint64_t limit,
			 enum gq_precision precision)
{
	return held + (unsigned __int128)asked * count <= limit ||
	       size_as_read(held, precision) + size_as_read(asked, precision) * count >
		       size_as_read(limit, precision);
}

enum gq_precision gq_precision_for_each(uint64_t held, uint64_t asked, unsigned int count,
					uint64_t limit)
{
	enum gq_precision precision = GQ_ROUNDED;

	while (precision < GQ_TO_BYTES && !(shows_excess(held, asked, count, limit, precision) &&
					    shows_excess(held, 0, 0, limit, precision) &&
					    shows_excess(0, asked, 1, limit, precision)))
		precision++;
	return precision;
}

enum gq_precision gq_precision_for(uint64_t held, uint64_t asked, uint64_t limit)
{
	return gq_precision_for_each(held, asked, 1, limit);
}

struct gq_unit_text gq_size_beside(uint64_t bytes, uint64_t other)
{
	return gq_size_at(bytes, gq_precision_for(max_u64(bytes, other), 0, min_u64(bytes, other)));
}

static void percent_print(struct gq_text *text, uint32_t ppm)
{
	uint32_t fraction = ppm % PERCENT_PPM;

	gq_text_add(text, "%u%s", ppm / PERCENT_PPM, fraction ? "." : "");
	for (; fraction; fraction = fraction * 10 % PERCENT_PPM)
		gq_text_add(text, "%u", fraction * 10 / PERCENT_PPM);
	gq_text_add(text, "%%");
}

struct gq_unit_text gq_size_exact(struct gq_size size)
{
	struct gq_unit_text out;
	struct gq_text text = gq_text_on(out.str, sizeof(out.str));
	unsigned int unit = 0;

	if (size.ppm) {
		percent_print(&text, size.ppm);
	} else if (size.bytes == GQ_UNLIMITED || !size.bytes) {
		gq_text_add(&text, "%s", size.bytes ? "max" : "0");
	} else {
		for (; units[unit + 1] && size.bytes % 1024 == 0; unit++)
			size.bytes /= 1024;
		gq_text_add(&text, "%" PRIu64 "%c", size.bytes, units[unit]);
	}
	return out;
}

static const struct {
	char name[4];
	int64_t ms;
} time_units[] = {
	{ "d", 86400000 }, { "h", 3600000 }, { "min", 60000 }, { "s", 1000 }, { "ms", 1 }
};

/* These are read too, but never written. "m" is not among them, since it could mean months. */
static const struct {
	char name[8];
	int64_t ms;
} time_words[] = {
	{ "w", 604800000 },   { "week", 604800000 }, { "weeks", 604800000 }, { "day", 86400000 },
	{ "days", 86400000 }, { "hour", 3600000 },   { "hours", 3600000 },   { "minute", 60000 },
	{ "minutes", 60000 }, { "second", 1000 },    { "seconds", 1000 },
};

/* Returns the length of the unit @name, or 0 if there is no such unit. */
static int64_t time_unit_ms(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(time_units); i++)
		if (!strcasecmp(name, time_units[i].name))
			return time_units[i].ms;
	for (size_t i = 0; i < ARRAY_SIZE(time_words); i++)
		if (!strcasecmp(name, time_words[i].name))
			return time_words[i].ms;
	return 0;
}

int gq_time_parse(const char *str, int64_t *ms, struct gq_error *error)
{
	struct decimal number;
	const char *end = decimal_parse(str, &number);
	int64_t unit = time_unit_ms(end + strspn(end, " \t"));

	if (end == str || !unit)
		return gq_fail(error, -EINVAL,
			       "'%.64s' is not a time; write 500ms, 1.5s, 5min, 2h, 1d or 2w", str);
	if (number.digits > (unsigned __int128)number.scale * (TIME_MAX_MS / unit))
		return gq_fail(error, -EINVAL, "'%.64s' is too long", str);
	*ms = (int64_t)(number.digits * unit / number.scale);
	return 0;
}

struct gq_unit_text gq_time_exact(int64_t ms)
{
	struct gq_unit_text out;
	size_t i = 0;

	while (ms % time_units[i].ms)
		i++;
	gq_format(out.str, sizeof(out.str), "%" PRId64 "%s", ms / time_units[i].ms,
		  time_units[i].name);
	return out;
}

struct gq_unit_text gq_age_human(int64_t ms)
{
	struct gq_unit_text age;
	size_t i = 0;

	while (time_units[i].ms > 1000 && ms < 2 * time_units[i].ms)
		i++;
	if (ms < 1000)
		gq_format(age.str, sizeof(age.str), "under 1 s");
	else
		gq_format(age.str, sizeof(age.str), "%lld %s", (long long)(ms / time_units[i].ms),
			  time_units[i].name);
	return age;
}
