/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/html.h"

#include <stdio.h>
#include <stdlib.h>

#include "ctl/cli/common/cells.h"
#include "ctl/cli/report/html_chart.h"
#include "ctl/cli/report/html_text.h"

/* The colours differ in lightness, so that they can be told apart in grey print. */
static const char head[] =
	"<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
	"<meta name=viewport content='width=device-width, initial-scale=1'>\n"
	"<meta http-equiv=Content-Security-Policy"
	" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	"<style>\n"
	"body{font:15px/1.4 system-ui,sans-serif;color:#1b1f24;background:#fff;"
	"max-width:60em;margin:2em auto;padding:0 1em;overflow-wrap:break-word}\n"
	"h1{font-size:1.7em;margin:0}h1 small{display:block;font-size:.7em;font-weight:400}\n"
	"h2{font-size:1.15em;margin:1.7em 0 0}p{margin:.2em 0}small,dl,th{color:#4a525b}"
	"h2 small{font-weight:400}\n"
	"article+article{margin-top:4em}article:has(h2)+article{break-before:page}\n"
	".tiles{display:grid;grid-template-columns:repeat(4,1fr);gap:.7em;margin:1.2em 0}\n"
	".tiles p{border:1px solid #c5cbd2;border-radius:6px;padding:.6em .8em;margin:0}\n"
	".tiles b{display:block;font-size:2em;line-height:1.2}\n"
	".tiles small{display:block;margin-top:.4em}\n"
	".note{border-left:4px solid #4a525b;padding:.1em .7em;margin:.5em 0}\n"
	"svg{overflow:visible}text{font-size:12px;fill:#4a525b}\n"
	".chart{display:block;width:calc(100% - 62px);height:160px;margin:8px 18px 0 44px;"
	"padding-bottom:20px}\n"
	".chart>g{shape-rendering:crispEdges}.bar{display:block;width:100%;height:1.1em}\n"
	".legend{font-size:.87em}.legend span{margin-right:1em;white-space:nowrap}\n"
	".legend svg{width:16px;height:10px}\n"
	".work{fill:#1f4e79}.idle{fill:#f0a73a}.plain{fill:#6a7b8c}.room,.unknown{fill:#e7eaee}\n"
	"line{stroke:#d5dae0}.tick{stroke:#4a525b}.peak{stroke:#6a7b8c;stroke-width:2}\n"
	".capacity{stroke:#000;stroke-width:3}\n"
	".table{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:.93em}\n"
	"th,td{padding:.25em 0 .25em 1em;text-align:right;border-bottom:1px solid #d5dae0}\n"
	"th{font-size:.87em;vertical-align:bottom}td{white-space:nowrap}\n"
	"tr>:nth-child(-n+2){text-align:left}tr>:nth-child(2){width:25%;min-width:5em}\n"
	"tr>:first-child{padding-left:0;width:22%;min-width:7em;white-space:normal;"
	"overflow-wrap:anywhere}\n"
	"dl{font-size:.87em}dt{float:left;font-weight:700;margin-right:.4em}dd{margin:0 0 .2em}\n"
	"section,tr{break-inside:avoid}section.long{break-inside:auto}h2,.legend{break-after:avoid}\n"
	"@media screen and (max-width:640px){.tiles{grid-template-columns:1fr 1fr}"
	".dates>:nth-child(even){display:none}"
	".table::before{content:'Scroll sideways for more.';font-size:.87em;color:#4a525b}}\n"
	"@media print{body{font-size:12px;margin:0}.table{overflow:visible}.chart{height:115px}}\n"
	"</style>\n";

static const char glossary[] =
	"<section><h2>How to read this</h2><dl>\n"
	"<dt>GPU-hour<dd>An hour in which a card held somebody’s work. People who share a card"
	" share its hours.\n"
	"<dt>GiB-hour<dd>One GiB of GPU memory, held for one hour.\n"
	"<dt>Idle<dd>The share of the memory held whose program was doing nothing, such as a"
	" notebook that was left open.\n"
	"<dt>Computing<dd>The share of the time in which the card was running a computation.\n"
	"<dt>Peak<dd>The most that was held at one moment. A group’s is that of its largest member.\n"
	"<dt>Typical, 95%<dd>A run is one job or program. Its owner held at most the typical amount"
	" during half of the runs, and at most the other during 95% of them.\n"
	"<dt>Jobs<dd>Work that went through the queue or Slurm. Programs that were started directly"
	" count as use, but not as jobs.\n"
	"<dt>Booked unused<dd>GiB-hours that jobs had reserved and did not use.\n"
	"<dt>Refusals<dd>Requests for memory that a limit turned down.\n"
	"<dt>– and ≥<dd>The figure was not recorded, or was recorded for only a part of the time.\n"
	"</dl></section>\n";

/* AT_LEAST is a number that is marked as a lower bound in a partial row. */
enum form {
	NUMBER,
	AT_LEAST,
	PERCENT,
	GIB,
	TIME
};

struct figure_column {
	const char *title; /* NULL ends the array */
	const char *key;
	enum form form;
};

static const struct figure_column gpu_columns[] = {
	{ "GiB-hours", "gib_hours", NUMBER }, { "GPU-hours", "gpu_hours", AT_LEAST },
	{ "Idle", "idle_share", PERCENT },    { "Computing", "utilization", PERCENT },
	{ "Peak GiB", "peak", GIB },          { "Booked unused", "booked_gib_hours", NUMBER },
	{ "Size GiB", "capacity", GIB },      { 0 },
};

static const struct figure_column people_columns[] = {
	{ "GiB-hours", "gib_hours", NUMBER },
	{ "GPU-hours", "gpu_hours", AT_LEAST },
	{ "Idle", "idle_share", PERCENT },
	{ "Peak GiB", "peak", GIB },
	{ "Booked unused", "booked_gib_hours", NUMBER },
	{ "Jobs", "jobs", NUMBER },
	{ "Waited in all", "wait_seconds", TIME },
	{ "Refusals", "refusals", NUMBER },
	{ 0 },
};

static const struct figure_column need_columns[] = {
	{ "Runs", "runs", NUMBER },
	{ "Typical GiB", "typical", GIB },
	{ "95% of runs, GiB", "p95", GIB },
	{ "Peak GiB", "peak", GIB },
	{ 0 },
};

/* Whether a part of the time of @row comes from before the history had figures for each card. */
static bool is_partial(const json_t *row)
{
	return json_is_true(json_object_get(row, "partial"));
}

static struct gq_unit_text figure_text(const json_t *row, const char *key, enum form form)
{
	double value = figure(row, key);
	struct gq_unit_text text;

	if (form == PERCENT)
		return html_percent(value);
	if (form == TIME)
		return html_time(value);
	text = html_number(form == GIB ? value / GQ_GIB : value);
	if (form == AT_LEAST && !isnan(value) && is_partial(row))
		gq_format(text.str, sizeof(text.str), "≥&nbsp;%s", html_number(value).str);
	return text;
}

/* Returns the hours of @row in which its cards were recorded, which may be fewer than all. */
static double known_hours(const json_t *row)
{
	return figure(row, "capacity_gib_hours") / (figure(row, "capacity") / GQ_GIB);
}

/* Returns the mean and the peak of the memory that a day or a card had in use, in GiB. */
static struct bar memory_bar(const json_t *row)
{
	double hours = field_text(row, "day") ? figure(row, "hours") : known_hours(row);

	return (struct bar){ figure(row, "gib_hours") / hours,
			     figure(row, "idle_gib_hours") / hours, figure(row, "peak") / GQ_GIB,
			     figure(row, "capacity") / GQ_GIB };
}

/* Returns the mean number of cards in use. */
static struct bar cards_bar(const json_t *row)
{
	double hours = known_hours(row);

	return (struct bar){ figure(row, "gpu_hours") / hours,
			     figure(row, "idle_gpu_hours") / hours, NAN,
			     figure(row, "capacity_gpu_hours") / hours };
}

static struct bar wait_bar(const json_t *row)
{
	return (struct bar){ figure(row, "wait_seconds") / 3600, NAN, NAN, NAN };
}

static void tile_print(const char *value, bool known, const char *words, const char *detail)
{
	printf("<p><b>%s</b> %s <small>%s</small></p>\n", value, words,
	       known ? detail : "This was not recorded.");
}

static void tiles_print(const json_t *totals)
{
	double cards = figure(totals, "gpu_hours") / figure(totals, "capacity_gpu_hours");
	double waited = figure(totals, "waited_jobs"), jobs = figure(totals, "jobs");
	double memory = figure(totals, "memory_share");
	const char *part = is_partial(totals) ? ", in the time that has records" : "";
	char detail[256], words[64];

	puts("<div class=tiles>");
	gq_format(detail, sizeof(detail), "%s of %s GPU-hours%s",
		  figure_text(totals, "gpu_hours", NUMBER).str,
		  figure_text(totals, "capacity_gpu_hours", NUMBER).str, part);
	tile_print(html_percent(cards).str, isfinite(cards), "of the cards were in use, on average",
		   detail);
	/* Several hosts have no common peak. */
	*detail = '\0';
	if (!isnan(figure(totals, "peak")))
		gq_format(detail, sizeof(detail), "%s GiB at the peak%s",
			  figure_text(totals, "peak", GIB).str, part);
	tile_print(html_percent(memory).str, isfinite(memory),
		   "of their memory was in use, on average", detail);
	gq_format(detail, sizeof(detail), "%s of %s GiB-hours",
		  figure_text(totals, "idle_gib_hours", NUMBER).str,
		  figure_text(totals, "gib_hours", NUMBER).str);
	tile_print(figure_text(totals, "idle_share", PERCENT).str, true,
		   "of the memory in use lay idle", detail);
	gq_format(detail, sizeof(detail), "%s on average, at most %s",
		  html_time(figure(totals, "wait_seconds") / waited).str,
		  figure_text(totals, "longest_wait_seconds", TIME).str);
	gq_format(words, sizeof(words), "of %s job%s had to wait for a card", html_number(jobs).str,
		  jobs == 1 ? "" : "s");
	tile_print(figure_text(totals, "waited_jobs", AT_LEAST).str, !isnan(waited), words,
		   waited > 0 ? detail : "");
	puts("</div>");
}

static void chart_print(const json_t *report, struct bar (*bar_of)(const json_t *row),
			const char *title, const char *measure, const char *unit)
{
	printf("<section><h2>%s <small>%s</small></h2>", title, measure);
	html_chart_print(json_object_get(report, "days"), bar_of, unit);
	puts("</section>");
}

static void gpu_name_print(const json_t *gpu)
{
	struct gq_text model = GQ_TEXT(CELL_SIZE);

	cell_model(&model, gpu, "model");
	if (json_is_integer(json_object_get(gpu, "gpu")))
		printf("GPU&nbsp;%s ", html_number(figure(gpu, "gpu")).str);
	else if (!model.len)
		printf("<i>card not recorded</i>");
	printf("<small>");
	html_text(model.buf);
	printf("</small>");
}

static void person_name_print(const json_t *row)
{
	size_t members = json_array_size(json_object_get(row, "members"));

	if (!field_text(row, "name"))
		printf("<i>in no group</i>");
	html_text(field_text(row, "name"));
	if (members)
		printf(" <small>%zu&nbsp;user%s</small>", members, members == 1 ? "" : "s");
}

static void titles_print(const struct figure_column *columns)
{
	for (; columns->title; columns++)
		printf("<th>%s", columns->title);
	puts("<tbody>");
}

static void figures_print(const json_t *row, const struct figure_column *columns)
{
	for (; columns->title; columns++)
		printf("<td>%s", figure_text(row, columns->key, columns->form).str);
	putchar('\n');
}

/* A long table may be broken across sheets. */
static const char *section_class(const json_t *rows)
{
	return json_array_size(rows) > 16 ? " class=long" : "";
}

/*
 * Prints the list @key of @report. A card's bar is drawn against the card's own size, and that of a
 * user or a group against the largest in the list.
 */
static void list_print(const json_t *report, const char *key, const char *title)
{
	double total = figure(json_object_get(report, "totals"), "gib_hours");
	const json_t *rows = json_object_get(report, key);
	bool gpus = !strcmp(key, "gpus");
	const struct figure_column *columns = gpus ? gpu_columns : people_columns;
	double most = 0;

	if (!json_array_size(rows))
		return;
	rows_for_each(row, rows)
		if (figure(row, "gib_hours") > most)
			most = figure(row, "gib_hours");
	printf("<section%s><h2>Each %s</h2>", section_class(rows), title);
	html_legend_print((struct bar){ 0, 0, gpus ? 0 : NAN, NAN }, "");
	printf("<div class=table><table><thead><tr><th>Name<th>Memory held<th>%s",
	       gpus ? "Of its size" : "Share");
	titles_print(columns);
	rows_for_each(row, rows) {
		struct bar held = { figure(row, "gib_hours"), figure(row, "idle_gib_hours"), NAN,
				    NAN };

		printf("<tr><td>");
		(gpus ? gpu_name_print : person_name_print)(row);
		printf("<td>");
		html_bar_print(gpus ? memory_bar(row) : held,
			       gpus ? memory_bar(row).capacity : most);
		printf("<td>%s",
		       html_percent(gpus ? figure(row, "memory_share") : held.used / total).str);
		figures_print(row, columns);
	}
	puts("</table></div></section>");
}

/* Prints what a member of each group held at once, which is what a limit for each user bounds. */
static void needs_print(const json_t *groups)
{
	double most = 0;

	rows_for_each(group, groups)
		if (figure(group, "runs") > 0 && figure(group, "peak") > most)
			most = figure(group, "peak");
	if (most <= 0)
		return;
	printf("<section%s><h2>What one member of a group holds</h2>", section_class(groups));
	printf("<div class=table><table><thead><tr><th>Name<th>Typical, and the peak");
	titles_print(need_columns);
	rows_for_each(group, groups) {
		struct bar bar = { figure(group, "typical"), NAN, figure(group, "peak"), NAN };

		if (!(figure(group, "runs") > 0))
			continue;
		printf("<tr><td>");
		person_name_print(group);
		printf("<td>");
		html_bar_print(bar, most);
		figures_print(group, need_columns);
	}
	puts("</table></div></section>");
}

static void note_print(const char *text)
{
	printf("<p class=note>");
	html_text(text);
	puts("</p>");
}

static void notes_print(const json_t *notes)
{
	if (!json_array_size(notes))
		return;
	printf("<section><h2>About these figures</h2>");
	rows_for_each(text, notes)
		note_print(json_string_value(text));
	puts("</section>");
}

static void title_print(const json_t *report, const char *before_period)
{
	printf("GPU use%s", field_text(report, "user") ? " by " : "");
	html_text(field_text(report, "user"));
	printf(" on ");
	html_text(field_text(report, "host"));
	printf("%s", field_text(report, "period") ? before_period : "");
	html_text(field_text(report, "period"));
}

static void charts_print(const json_t *report, const json_t *totals)
{
	if (!isnan(figure(totals, "capacity_gpu_hours")))
		chart_print(report, cards_bar, "Cards in use", "each day’s average", "cards");
	chart_print(report, memory_bar, "Memory in use", "each day’s average, in GiB", "GiB");
	if (figure(totals, "wait_seconds") > 0)
		chart_print(report, wait_bar, "Waiting for a card", "hours, all jobs together",
			    "hours");
}

static void heading_print(const json_t *report)
{
	printf("<article><h1>");
	title_print(report, " <small>");
	puts(field_text(report, "period") ? "</small></h1>" : "</h1>");
}

static void host_print(const json_t *report)
{
	const json_t *totals = json_object_get(report, "totals");
	bool used =
		figure(totals, "gib_hours") > 0 && json_array_size(json_object_get(report, "days"));

	heading_print(report);
	if (used)
		tiles_print(totals);
	else
		note_print("No use is recorded for this period.");
	field_for_each(text, report, "warnings")
		note_print(json_string_value(text));
	if (used)
		charts_print(report, totals);
	/* A user who was only refused has a row, although nothing was used. */
	if (json_array_size(json_object_get(report, "users"))) {
		list_print(report, "gpus", "card");
		list_print(report, "groups", "group");
		needs_print(json_object_get(report, "groups"));
		list_print(report, "users", "user");
	}
	notes_print(json_object_get(report, "notes"));
	if (json_array_size(json_object_get(report, "users")))
		printf("%s", glossary);
	puts("</article>");
}

/* The page opens with the hosts that it lacks, so that nobody takes it for whole, and the sums. */
static void hosts_print(const json_t *report)
{
	const json_t *totals = json_object_get(report, "totals");
	size_t count = json_array_size(totals);
	const json_t *all = count > 1 ? json_array_get(totals, count - 1) : NULL;

	if (all)
		heading_print(report);
	field_for_each(host, report, "hosts") {
		struct gq_text text = GQ_TEXT(1024);

		gq_text_add(&text, "%s is missing from this report: %s", field_text(host, "host"),
			    field_text(host, "error") ?: "");
		if (!json_object_get(host, "version"))
			note_print(text.buf);
	}
	if (figure(all, "gib_hours") > 0)
		tiles_print(all);
	if (all)
		puts("</article>");
	field_for_each(host, report, "hosts")
		if (json_object_get(host, "version"))
			host_print(host);
}

int report_html_print(const json_t *report)
{
	const json_t *hosts = json_object_get(report, "hosts");

	printf("%s<title>", head);
	if (hosts)
		printf("GPU use");
	else
		title_print(report, ", ");
	puts("</title>");
	if (hosts)
		hosts_print(report);
	else
		host_print(report);
	puts("</html>");
	return EXIT_SUCCESS;
}
