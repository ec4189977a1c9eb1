/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/place/shown.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/gpu_health.h"

/* A program is starting for this long. One that has allocated nothing may be loading its data. */
#define STARTING_MS 30000
#define LOADING_MS 600000

/* Returns the GPU that NVML has at @index, or NULL if it cannot reach one there. */
static struct gpu *gpu_present(int index)
{
	struct gpu *gpu = gpu_by_index(index);

	return gpu && gpu->from_nvml && !gpu->lost ? gpu : NULL;
}

static gq_gpu_mask gpus_present(void)
{
	gq_gpu_mask present = 0;

	for (int i = 0; i < (int)gpus_inventory()->count; i++)
		if (gpu_present(i))
			present |= gq_gpu_bit(i);
	return present;
}

gq_gpu_mask shown_counted(void)
{
	return gpus_present() ?: ~(gq_gpu_mask)0;
}

struct job *shown_job(struct job *job)
{
	while (job && (!job_gpus(job) || gq_job_slurm(job->id)))
		job = job->parent;
	return job;
}

/* Whether @placed has started CUDA, and has not yet asked for anything on a GPU. */
static bool placed_is_loading(const struct placed *placed)
{
	const struct gq_page *page = placed->process ? placed->process->ledger.page : NULL;

	return page && !placed->process->asked && !gq_peek(page->held);
}

static bool placed_is_starting(const struct placed *placed)
{
	return !placed->ended && gq_now_ms() - placed->placed_at <
					 (placed_is_loading(placed) ? LOADING_MS : STARTING_MS);
}

/* Whether @placed has only just started, and has at most a context. */
static bool placed_is_new(const struct placed *placed)
{
	const struct gq_page *page = placed->process ? placed->process->ledger.page : NULL;

	return !placed->ended && !(page && gq_peek(page->held)) &&
	       gq_now_ms() - placed->placed_at < STARTING_MS;
}

static int placed_gpu(const struct placed *placed)
{
	return placed->order.gpus[placed->position];
}

/* Returns what @placed holds on the GPU that it is expected to work on. */
static uint64_t placed_held(const struct placed *placed)
{
	const struct gpu *gpu = gpu_present(placed_gpu(placed));

	return placed->process && gpu ? gq_process_current(&placed->process->ledger, &gpu->ledger) :
					0;
}

/*
 * Returns the GPUs that the programs of @user have been put on. A program that has only counted
 * the GPUs, long ago, is left out: it must not tie its user to a full GPU for as long as it lives.
 */
static gq_gpu_mask user_put_on(const struct user *user)
{
	const struct placed *placed;
	gq_gpu_mask gpus = 0;

	list_for_each(placed, &user->placed, user_node)
		if (placed_is_starting(placed) || (placed->process && !placed_is_loading(placed)))
			gpus |= gq_gpu_bit(placed_gpu(placed));
	return gpus;
}

/* Returns the GPUs that @user is on, or is about to be on since they are among the @usable ones. */
static gq_gpu_mask user_gpus(const struct user *user, gq_gpu_mask usable)
{
	return gpu_access_in_use(user, false) | (user_put_on(user) & usable);
}

/* Returns the GPUs that are kept to @user, who is on @on; see struct gq_spread. */
static gq_gpu_mask user_kept(const struct user *user, gq_gpu_mask on)
{
	const struct placed *placed;
	gq_gpu_mask kept = 0;

	if (user->rights.gpu_count >= gpus_inventory()->count)
		return 0;
	list_for_each(placed, &user->placed, user_node) {
		uint64_t count = placed_is_starting(placed) ? user->rights.gpu_count : 0;

		if (!placed->ended)
			kept |= gq_gpu_bit(placed_gpu(placed));
		for (unsigned int i = 0; i < placed->order.count && i < count; i++)
			kept |= gq_gpu_bit(placed->order.gpus[i]);
	}
	return kept & ~on;
}

/* Returns what @account uses or has booked on @gpu. */
static uint64_t account_held(const struct gq_account *account, const struct gpu *gpu)
{
	return gq_account_current(account, &gpu->ledger) +
	       gq_account_unused(account, &gpu->ledger, gq_account_current);
}

static void room_add_starting(struct gq_spread_room *room, const struct placed *placed)
{
	if (!placed_is_starting(placed))
		return;
	room->starting++;
	room->starting_held += placed_held(placed);
}

static void load_add_placed(struct gq_spread *load, const struct placed *placed)
{
	struct gq_spread_gpu *gpu = &load->gpus[placed_gpu(placed)];
	uint64_t held = placed_held(placed);

	room_add_starting(&gpu->all, placed);
	gpu->users += placed->is_users_first && !placed->ended;
	load->size_unknown |= placed_is_new(placed);
	if (!held || held < load->grown)
		return;
	load->smallest = min_u64(load->smallest ?: held, held);
	load->largest = max_u64(load->largest, held);
}

void shown_load(struct gq_spread *load)
{
	const struct placed *placed;
	const struct user *user;

	*load = (struct gq_spread){ .grown = GQ_UNLIMITED };
	gq_for_each_gpu(index, gpus_present()) {
		const struct gpu *gpu = gpu_present(index);

		load->gpus[index].capacity = gpu->ledger.capacity;
		load->grown = min_u64(load->grown, gq_spread_grown(gpu->ledger.capacity));
		load->gpus[index].all.free = sub_floor(
			gpu->ledger.capacity, gpu->ledger.unowned + account_held(&machine, gpu));
		load->gpus[index].own.free = GQ_UNLIMITED;
	}
	list_for_each(placed, &placed_list, node)
		load_add_placed(load, placed);
	/* We leave out what else each user is on, since finding that visits all jobs. */
	list_for_each(user, &users, node) {
		gq_gpu_mask kept = user_kept(user, user_put_on(user));

		gq_for_each_gpu(index, kept)
			load->gpus[index].promised++;
	}
}

/* Lowers the user's room on each GPU to what the limit for each GPU of @account leaves. */
static void spread_add_limit(struct gq_spread *spread, const struct gq_account *account)
{
	gq_for_each_gpu(index, spread->usable) {
		const struct gpu *gpu = gpu_present(index);
		uint64_t max = gq_quota_on(&account->quota, &gpu->ledger).max;
		struct gq_spread_room *own = &spread->gpus[index].own;

		if (max != GQ_UNLIMITED)
			own->free = min_u64(own->free, sub_floor(max, account_held(account, gpu)));
	}
}

static void spread_add_user(struct gq_spread *spread, struct user *user)
{
	size_t count = 0;
	AUTO_FREE struct gq_account **accounts = user_accounts(user, 0, &count);
	const struct placed *placed;

	spread->on = user_gpus(user, spread->usable);
	spread->kept = user_kept(user, spread->on);
	for (size_t i = 0; accounts && accounts[i] != &machine; i++)
		spread_add_limit(spread, accounts[i]);
	list_for_each(placed, &user->placed, user_node)
		room_add_starting(&spread->gpus[placed_gpu(placed)].own, placed);
}

/* Whether a new program of @user had better go elsewhere, though it may use @gpu. */
static bool gpu_is_avoided(const struct gpu *gpu, const struct gq_spread *load,
			   const struct user *user)
{
	return gpu_health_for(gpu, user) != GPU_FINE ||
	       (gpu->claim.job && gpu->claim.user != user) ||
	       (gpu_is_exclusive(gpu) && load->gpus[gpu->index].all.starting);
}

static gq_gpu_mask gpus_usable(const struct gq_identity *identity, const struct gq_rights *rights)
{
	struct gq_subject subject = policy_subject(identity);
	gq_gpu_mask usable = 0;

	gq_for_each_gpu(index, gpus_present()) {
		const struct gpu *gpu = gpu_present(index);
		struct gq_access access = gpu_access_for(gpu, &subject, rights, 0);

		if (access.rule == GQ_ACCESS_OPEN && !access.guest &&
		    !gpu_health_is_out_of_service(gpu_health_for(gpu, NULL)))
			usable |= gq_gpu_bit(index);
	}
	return usable;
}

/* We cannot tell how much room a MIG instance has, nor how CUDA numbers the GPUs beside it. */
static bool gpus_are_whole(void)
{
	gq_for_each_gpu(index, gpus_present())
		if (gpu_present(index)->mig)
			return false;
	return true;
}

static struct gq_gpu_order order_by_room(const struct gq_spread *load, gq_gpu_mask usable,
					 uint64_t limit, const struct gq_identity *identity,
					 struct user *user)
{
	struct gq_spread spread = *load;

	spread.usable = usable;
	spread.limit = limit;
	gq_for_each_gpu(index, usable) {
		struct gq_gpu_rules rules = gpu_access_rules(gpu_present(index));

		if (gpu_is_avoided(gpu_present(index), load, user))
			spread.avoided |= gq_gpu_bit(index);
		if (gq_gpu_is_owned_by(&rules, identity))
			spread.owned |= gq_gpu_bit(index);
	}
	if (user)
		spread_add_user(&spread, user);
	return gq_spread_choose(&spread);
}

struct shown shown_to(const struct gq_spread *load, const struct gq_identity *identity,
		      struct user *user)
{
	struct gq_subject subject = policy_subject(identity);
	struct shown shown = { 0 };
	struct gq_rights rights;
	gq_gpu_mask usable;

	gq_rights_of(&subject, &rights);
	if (rights.mode != GQ_MODE_ENFORCE)
		return shown;
	/* Without NVML we know no more than the numbers in the policy. */
	if (!gpus_present()) {
		if (gq_rights_are_pinned(&rights))
			shown.order =
				gq_gpu_order_of(gq_gpu_set_resolve(&rights.gpus, gpus_inventory()));
		return shown;
	}

	usable = gpus_usable(identity, &rights);
	if (gq_rights_spread(&rights) && gpus_are_whole()) {
		shown.order = order_by_room(load, usable, rights.gpu_count, identity, user);
		shown.spread = shown.order.count;
	} else if (gq_rights_are_pinned(&rights) ||
		   gq_gpu_mask_count(usable) < gpus_inventory()->count) {
		shown.order = gq_gpu_order_of(usable);
	}
	return shown;
}

struct shown shown_to_user(struct user *user)
{
	struct gq_spread load = { 0 };

	if (gq_rights_spread(&user->rights))
		shown_load(&load);
	return shown_to(&load, &user->identity, user);
}

/*
 * Whether a program can be given the order of @fellow. Once all its fellows have ended, their
 * user may have gone to other GPUs, or lost the right to these.
 */
static bool order_holds(const struct placed *fellow, gq_gpu_mask usable, gq_gpu_mask on)
{
	gq_gpu_mask gpus = gq_gpu_order_mask(&fellow->order);

	if (gpus & ~gpus_present())
		return false;
	return !fellow->ended ||
	       (!(gpus & ~usable) &&
		gq_gpu_mask_count(gpus | on) <= fellow->member.user->rights.gpu_count);
}

bool shown_can_place(void)
{
	return gpus_present() && gpus_are_whole();
}

struct shown shown_place(const struct launch_member *member, unsigned int count)
{
	struct user *user = member->user;
	const struct placed *fellow;
	struct shown shown;
	gq_gpu_mask usable, on;

	if (!shown_can_place())
		return (struct shown){ 0 };
	launch_tidy();
	shown = shown_to_user(user);
	if (!shown.order.count)
		return shown;

	usable = gpus_usable(&user->identity, &user->rights);
	on = user_gpus(user, usable);
	fellow = shown.spread ? launch_find(member) : NULL;
	if (fellow && order_holds(fellow, usable, on))
		shown.order = fellow->order;
	gq_gpu_order_add(&shown.order, usable, count);
	gq_gpu_order_add(&shown.order, gpus_present(), count);
	shown.order.count =
		min_u64(shown.order.count, min_u64(count ?: GQ_DEVICES_MAX, GQ_DEVICES_MAX));
	if (shown.spread)
		launch_add(member, &shown.order, on);
	return shown;
}

static uint64_t fingerprint_add(uint64_t fingerprint, uint64_t value)
{
	return fingerprint * 1000003 + value;
}

uint64_t shown_fingerprint(void)
{
	uint64_t fingerprint = 0;
	struct gq_spread load;
	const struct user *user;

	shown_load(&load);
	gq_for_each_gpu(index, gpus_present()) {
		const struct gq_spread_gpu *gpu = &load.gpus[index];

		fingerprint = fingerprint_add(fingerprint,
					      gpu->all.free / (gq_spread_grown(gpu->capacity) + 1));
		fingerprint = fingerprint_add(fingerprint, gpu->all.starting);
	}
	list_for_each(user, &users, node)
		if (!user->person && gq_rights_spread(&user->rights))
			gq_for_each_gpu(index, gpu_access_in_use(user, false))
				fingerprint = fingerprint_add(
					fingerprint, (uint64_t)user->identity.user.id << 8 | index);
	return fingerprint;
}
