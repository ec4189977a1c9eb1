#include "ctl/cli/archive.h"
json_t *archive_cases(const struct gq_site *site, const struct case_filter *filter,
		      struct gq_error *error)
{
	return json_array();
}
