/* SPDX-License-Identifier: MIT */
#include "core/site/state_file.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

static const struct {
	const char *prefix, *suffix;
} names[] = {
	[GQ_STATE_POLICY] = { "last-good", ".ini" }, [GQ_STATE_NAMES] = { "last-good", ".names" },
	[GQ_STATE_LIMITS] = { "limits", "" },        [GQ_STATE_NUMBERS] = { "numbers", "" },
	[GQ_STATE_EARLIER] = { "earlier", ".ini" },
};

bool gq_state_file_path(const struct gq_site *site, const char *state_dir, enum gq_state_file which,
			enum gq_site_hash hash, char out[PATH_MAX])
{
	uint64_t number = gq_site_hash(site, hash);
	struct utsname host;

	/* Machines with different cards can share a home folder, and the policy in it. */
	if (which == GQ_STATE_NUMBERS && !site->system && !uname(&host))
		number = gq_hash_add(number, host.nodename);
	return *state_dir && *site->policy &&
	       gq_format(out, PATH_MAX, "%s/%s-%016" PRIx64 "%s", state_dir, names[which].prefix,
			 number, names[which].suffix);
}

bool gq_state_file_find(const struct gq_site *site, const char *state_dir, enum gq_state_file which,
			char out[PATH_MAX])
{
	int64_t newest_ms = INT64_MIN;
	int newest = -1;
	struct stat st;

	for (int hash = 0; hash < GQ_SITE_HASHES; hash++) {
		int64_t ms;

		if (!gq_state_file_path(site, state_dir, which, hash, out) || stat(out, &st))
			continue;
		ms = (int64_t)st.st_mtime * 1000 + st.st_mtim.tv_nsec / 1000000;
		if (ms >= newest_ms) {
			newest_ms = ms;
			newest = hash;
		}
	}
	return newest >= 0 && gq_state_file_path(site, state_dir, which, newest, out);
}

static bool file_is_there(const char *path, const struct gq_file *wanted)
{
	struct gq_file file;
	bool same;

	if (gq_file_read(path, wanted->len, &file, NULL))
		return false;
	same = file.mode == (wanted->mode & 0644) && file.len == wanted->len &&
	       !memcmp(file.data, wanted->data, file.len);
	free(file.data);
	return same;
}

int gq_state_file_save(const struct gq_site *site, const char *state_dir, enum gq_state_file which,
		       const struct gq_file *file, struct gq_error *error)
{
	char path[PATH_MAX];
	int ret = 0;

	for (int hash = 0; !ret && hash < GQ_SITE_HASHES; hash++) {
		if (!gq_state_file_path(site, state_dir, which, hash, path))
			ret = gq_fail(error, -ENAMETOOLONG, "the state folder's path is too long");
		else if (!file_is_there(path, file))
			ret = gq_file_replace(path, file, error);
	}
	return ret;
}

int gq_state_file_remove(const struct gq_site *site, const char *state_dir,
			 enum gq_state_file which)
{
	char path[PATH_MAX];

	for (int hash = 0; hash < GQ_SITE_HASHES; hash++)
		if (gq_state_file_path(site, state_dir, which, hash, path) && unlink(path) &&
		    errno != ENOENT)
			return -errno;
	return 0;
}
