/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/publish/limits_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/ledger/booking.h"
#include "core/os/clock.h"
#include "core/os/task.h"
#include "core/policy/names.h"
#include "core/protocol/limits_file.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/people.h"
#include "ctl/daemon/state/gpu.h"
#include "ctl/daemon/state/user.h"

#define RETRY_MS 2000

/* The last daemon's file knows more users than we do, but is not kept for long for that. */
#define SEARCH_WAIT_MS 1000

static struct {
	struct gq_limits_head *head; /* the contents, or NULL before they are first made */
	struct gpu *gpus[GQ_GPUS_MAX];
	bool allowed;
	bool outdated; /* @head has to be made again */
	bool unsaved;  /* @head is not in the file yet */
	int64_t retry_at;
	struct gq_error warning;
} self = { .outdated = true };

/* The copy for the state folder. It belongs to the thread while that runs. */
static struct gq_file copy;

uint64_t limits_file_flags(const struct gq_rights *rights, enum gq_unified unified)
{
	enum gq_down down = gq_policy_on_daemon_down(policy_current());
	uint64_t flags = 0;

	if (rights->mode != GQ_MODE_ENFORCE)
		flags |= GQ_PAGE_UNENFORCED;
	else if (down == GQ_DOWN_DENY)
		flags |= GQ_PAGE_DENY;
	else if (down == GQ_DOWN_WAIT)
		flags |= GQ_PAGE_WAIT | (settings.serves_all ? 0 : GQ_PAGE_PERSONAL);
	if (rights->gpu_count != GQ_UNLIMITED)
		flags |= GQ_PAGE_GPU_COUNT;
	if (policy_is_unusable())
		flags |= GQ_PAGE_NO_POLICY;
	if (unified == GQ_UNIFIED_IGNORE)
		flags |= GQ_PAGE_UNIFIED_IGNORE;
	if (unified == GQ_UNIFIED_DENY)
		flags |= GQ_PAGE_UNIFIED_DENY;
	return flags;
}

/* Lowers the limits in @record to @quota, which other processes count against if it is @shared. */
static void record_tighten(struct gq_limits_record *record, const struct gq_quota *quota,
			   bool shared)
{
	if (shared && !gq_quota_is_unlimited(quota))
		record->flags |= GQ_PAGE_SHARED;
	gq_limit_tighten(&record->total, quota->total);
	for (uint32_t i = 0; i < self.head->gpu_count; i++)
		gq_limit_tighten(&gq_limits_on_gpus(record)[i].limit,
				 gq_quota_on_gpu(quota, self.gpus[i]->ledger.capacity));
	if (!quota->share_ppm)
		gq_limit_tighten(&record->other_size, quota->per_gpu);
	else if (!record->other_share.share_ppm || quota->share_ppm < record->other_share.share_ppm)
		record->other_share = *quota;
}

static void record_enforce(struct gq_limits_record *record, const struct gq_subject *subject,
			   const struct gq_rights *rights)
{
	const struct gq_identity *identity = subject->identity;

	if (gq_rights_are_in_doubt(subject, true) ||
	    (!people_are_known() && subject->policy && subject->policy->name_count))
		record->flags |= GQ_PAGE_SHARED;
	record_tighten(record, &rights->process, false);
	record_tighten(record, &rights->user, true);
	for (size_t i = 0; i < identity->group_count; i++) {
		struct gq_quota quota = gq_quota_of_group(subject, &identity->groups[i]);

		record_tighten(record, &quota, true);
	}
	for (uint32_t i = 0; i < self.head->gpu_count; i++) {
		struct gq_access access = gpu_access_for(self.gpus[i], subject, rights, 0);

		gq_limits_on_gpus(record)[i].barred = gpu_barred_word(&access);
	}
	record->other_may_be_barred =
		!gpus_inventory()->count &&
		(!rights->gpus.all || (subject->policy && subject->policy->gpu_sections));
}

/* Whether @record says just what the default record does. */
static bool is_default(const struct gq_limits_record *record)
{
	uint32_t gpus = self.head->gpu_count;

	return !memcmp(&record->flags, &gq_limits_record(self.head, GQ_LIMITS_DEFAULT)->flags,
		       gq_limits_offset(gpus, 1) - gq_limits_offset(gpus, 0) -
			       offsetof(struct gq_limits_record, flags));
}

static void record_add(enum gq_limits_kind kind, uint32_t id, const struct gq_identity *identity)
{
	struct gq_limits_record *record = gq_limits_record(self.head, self.head->record_count);
	const struct gq_limit unlimited = { .max = GQ_UNLIMITED };
	struct gq_subject subject = policy_subject(identity);
	struct gq_rights rights;

	gq_rights_of(&subject, &rights);
	*record = (struct gq_limits_record){ .kind = kind,
					     .id = id,
					     .flags = limits_file_flags(&rights, rights.unified),
					     .total = unlimited,
					     .other_size = unlimited,
					     .other_share = gq_quota_unlimited(GQ_SCOPE_PROCESS) };
	for (uint32_t i = 0; i < self.head->gpu_count; i++) {
		const struct gq_setting *closed = gpu_closed_by(self.gpus[i]);

		gq_limits_on_gpus(record)[i] =
			(struct gq_limits_on_gpu){ unlimited, .closed = closed ? closed->line : 0 };
	}
	if (rights.mode == GQ_MODE_ENFORCE)
		record_enforce(record, &subject, &rights);
	/* A group that changes nothing must not make its members' limits a matter of doubt. */
	if (kind != GQ_LIMITS_GROUP || !is_default(record))
		self.head->record_count++;
}

static void user_add(void *arg, uint32_t uid, const struct gq_identity *identity)
{
	record_add(GQ_LIMITS_USER, uid, identity);
}

static void user_count(void *arg, uint32_t uid, const struct gq_identity *identity)
{
	++*(size_t *)arg;
}

static int contents_make(void)
{
	const struct gq_policy *policy = policy_current();
	const struct gq_identity anyone = { .user.id = GQ_NO_ID };
	const struct gq_identity containers = { .user.id = GQ_CONTAINERS_ID };
	unsigned int gpu_count = gpus_list(self.gpus);
	size_t records = 2 + (policy ? policy->name_count : 0);

	people_each(user_count, &records);
	free(self.head);
	self.head = calloc(1, gq_limits_offset(gpu_count, records));
	if (!self.head)
		return -ENOMEM;
	memcpy(self.head->magic, GQ_LIMITS_MAGIC, sizeof(self.head->magic));
	self.head->gpu_count = gpu_count;
	self.head->user_namespace = gq_user_namespace();
	gq_text_copy(self.head->contact, gq_policy_contact(policy) ?: "",
		     sizeof(self.head->contact));
	gq_format(self.head->fragments, sizeof(self.head->fragments), "%s",
		  policy ? policy->fragments : "");
	for (unsigned int i = 0; i < gpu_count; i++)
		gq_limits_gpus(self.head)[i] = (struct gq_limits_gpu){
			.uuid = self.gpus[i]->uuid,
			.index = gpu_is_instance(self.gpus[i]) ? -1 : self.gpus[i]->index,
		};

	record_add(GQ_LIMITS_DEFAULT, 0, &anyone);
	record_add(GQ_LIMITS_CONTAINERS, 0, &containers);
	people_each(user_add, NULL);
	gq_for_each_policy_name(name, policy) {
		struct gq_principal group = { .id = name->id };

		if (name->group && name->id != GQ_NO_ID)
			record_add(GQ_LIMITS_GROUP, name->id,
				   &(struct gq_identity){ anyone.user, &group, 1 });
	}
	return 0;
}

static struct gq_file contents(void)
{
	return (struct gq_file){ (char *)self.head,
				 gq_limits_offset(self.head->gpu_count, self.head->record_count),
				 0644 };
}

/* The copy is for after a reboot, when nothing is booked. */
static bool copier_prepare(struct worker *worker)
{
	struct gq_limits_head *head;

	if (!self.head)
		return false;
	copy = contents();
	head = malloc(copy.len);
	if (!head)
		return false;
	copy.data = memcpy(head, self.head, copy.len);
	for (uint32_t i = 0; i < head->gpu_count; i++)
		gq_limits_gpus(head)[i].booked = false;
	return true;
}

/* A failure is not reported, because the last good policy fails likewise and says so. */
static void copier_run(struct worker *worker)
{
	if (*settings.site.policy)
		state_file_save(GQ_STATE_LIMITS, &copy, NULL);
}

static void copier_done(struct worker *worker, bool ran)
{
	free(copy.data);
}

static struct worker copier = { .prepare = copier_prepare, .run = copier_run, .done = copier_done };

static void bookings_update(void)
{
	for (uint32_t i = 0; i < self.head->gpu_count; i++) {
		struct gq_limits_gpu *entry = &gq_limits_gpus(self.head)[i];
		const struct gpu *gpu = self.gpus[i];
		bool booked = gpu->claim.job || gq_account_is_booked(&machine, &gpu->ledger, NULL);

		self.unsaved |= booked != entry->booked;
		entry->booked = booked;
	}
}

static int file_save(struct gq_file file)
{
	struct socket_file_path path = socket_file_path(GQ_LIMITS_SUFFIX);
	int dir = open(dirname(strdupa(path.str)), O_PATH | O_DIRECTORY | O_CLOEXEC), ret;

	if (dir < 0)
		return -errno;
	ret = gq_file_replace_at(dir, strrchr(path.str, '/') + 1, &file);
	close(dir);
	return ret;
}

static int update(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	int ret;

	/* A process can tell us of a GPU that NVML does not list. */
	self.outdated |= !self.head || gpus_list(gpus) != self.head->gpu_count;
	ret = self.outdated ? contents_make() : 0;
	if (ret)
		return ret;
	self.unsaved |= self.outdated;
	if (self.outdated && people_are_known())
		worker_request(&copier);
	self.outdated = false;
	bookings_update();
	ret = self.unsaved ? file_save(contents()) : 0;
	self.unsaved = ret;
	return ret;
}

void limits_file_init(void)
{
	struct gq_file kept = { 0 };
	char path[PATH_MAX];

	if (!access(socket_file_path(GQ_LIMITS_SUFFIX).str, F_OK))
		return;
	if (state_file_find(GQ_STATE_LIMITS, path) &&
	    !gq_file_read(path, GQ_LIMITS_SIZE_MAX, &kept, NULL))
		file_save(kept);
	else if (!contents_make())
		file_save(contents());
	free(kept.data);
}

void limits_file_outdate(void)
{
	self.outdated = true;
}

void limits_file_allow(void)
{
	self.allowed = true;
}

void limits_file_flush(void)
{
	int ret;

	if (!self.allowed || gq_now_ms() < self.retry_at ||
	    (!people_are_known() && gq_now_ms() - settings.started_at < SEARCH_WAIT_MS))
		return;
	ret = update();
	self.warning.text[0] = '\0';
	if (!ret)
		return;
	self.retry_at = gq_now_ms() + RETRY_MS;
	gq_error_set(&self.warning,
		     "programs that start during an outage may not know their limits: %s: %s",
		     socket_file_path(GQ_LIMITS_SUFFIX).str, strerror(-ret));
}

bool limits_file_is_pending(void)
{
	return copier.running || (self.outdated && !limits_file_warning());
}

const char *limits_file_warning(void)
{
	return *self.warning.text ? self.warning.text : NULL;
}
