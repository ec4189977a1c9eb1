/* SPDX-License-Identifier: MIT */
/*
 * The only calls that go upwards. A folder may include only the folders below it. When a low module
 * has done something that higher ones must react to, it calls one of these functions, and
 * ctl/daemon/events.c lists the reactions.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct event_entry;
struct end_order;
struct job;
struct peer;
struct process;
struct sample;
struct user;
union packet;

/* TICK_MS has passed. */
void on_tick(void);

/* The policy gives different rights, because it is new or a grant has ended. */
void on_policy_applied(void);

/* A policy has replaced the last one. @aliases says whether either of the two has any. */
void on_policy_installed(bool aliases);

/* A name in the policy has got a new answer. @aliases says whether the policy has any. */
void on_names_changed(bool aliases);

/* The text of the policy that was just installed differs from that of the last policy. */
void on_policy_text_changed(void);

/* The uid of @user has been seen for the first time. */
void on_user_added(struct user *user);

/* A search for the users whom the policy singles out has ended. */
void on_people_found(void);

/* The rights or groups of the person @user have changed. With NULL, anybody's may have. */
void on_rights_changed(struct user *user);

/* NVML is about to be asked. */
void on_sample_begin(void);

/* NVML has answered with @sample. */
void on_sample(const struct sample *sample);

/* gpu_health_for() has a new answer for some GPU. */
void on_gpu_health_changed(void);

/* @process has been added to the list of processes. */
void on_process_added(struct process *process);

/* @process has died, and is still as it was. */
void on_process_died(struct process *process);

/*
 * @process is about to be freed or made dead. It still has its page, and is still in its
 * accounts.
 */
void on_process_ending(struct process *process);

/* @job has a new message for its "run". */
void on_job_message(struct job *job);

/* @order is about to end @process, or if that is NULL, the whole @job. */
void on_end_ordered(const struct job *job, const struct process *process,
		    const struct end_order *order);

/* @job is about to be freed. */
void on_job_ending(struct job *job);

/* @entry has been recorded, and is no part of a flood or sums one up; see publish/event.h. */
void on_event(const struct event_entry *entry);

/* There may be room for a waiting job now. */
void on_room_changed(void);

/* Something that a parked request may wait for has changed: a figure, a sample or a look-up. */
void on_figures_changed(void);

/* Handles a request from @peer. Returns PEER_SERVED, PEER_PARK, PEER_CLOSE or -errno. */
int on_packet(struct peer *peer, const union packet *packet, size_t len);
