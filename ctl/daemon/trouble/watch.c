/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/trouble/watch.h"

#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "core/site/preload_list.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/trouble/disk.h"
#include "ctl/daemon/trouble/gpus.h"
#include "ctl/daemon/trouble/saved.h"
#include "ctl/daemon/trouble/trouble.h"

#define DISK_LOOK_MS 1000
#define FIX_PRELOAD \
	"as root, run 'gpuquota preload on', or if it is to stay off, 'gpuquota preload off --for-good'"

static void policy_review(struct trouble *trouble)
{
	if (policy_error())
		trouble_raise(trouble, "mend the policy until 'gpuquota check' accepts it",
			      "%s; %s", policy_error(), policy_error_consequence());
	else
		trouble_clear(trouble, "%s is in force again", settings.site.policy);
}

/* A machine that has never had the preload may be meant to limit only jobs, or Slurm's. */
static void preload_review(struct trouble *trouble)
{
	char entry[PATH_MAX];
	struct gq_error error;
	int ret = gq_preload_list_read(entry, &error);

	/* In a shortage we learn nothing. Otherwise users cannot read the list either. */
	if (gq_is_shortage(ret))
		return;
	trouble->expected = *entry || (trouble->expected && access(GQ_PRELOAD_OFF_FILE, F_OK));
	if (*entry)
		trouble_clear(trouble, "the preload is on again");
	else if (!trouble->expected)
		trouble_clear(trouble, "the preload is now off for good");
	else if (ret)
		trouble_raise(trouble, "make it a file with mode 644",
			      "the preload is off for users, who cannot read its list: %s",
			      error.text);
	else
		trouble_raise(
			trouble, FIX_PRELOAD,
			"the preload has been turned off, so only what 'gpuquota run' starts is limited");
}

void troubles_review(void)
{
	struct trouble *policy = trouble_get(TROUBLE_POLICY);
	struct trouble *preload = settings_are_the_systems() ? trouble_get(TROUBLE_PRELOAD) : NULL;

	if (policy)
		policy_review(policy);
	if (preload)
		preload_review(preload);
	gpu_troubles_review();
}

void troubles_tick(void)
{
	disk_trouble_look(gq_now_ms() - DISK_LOOK_MS);
	troubles_review();
	gpu_troubles_tick();
	troubles_tell();
	saved_troubles_update();
}
