/* SPDX-License-Identifier: MIT */
/*
 * The beginnings of messages that "gpuquota doctor" has to recognise, because no field or exit
 * status tells it the same. Whoever writes such a message uses the constant, so that rewording it
 * cannot change what the doctor reports. No other code may match on the wording of one of
 * our messages.
 */
#pragma once

/* Starts each line that the shim or the tool writes to stderr. */
#define GQ_MESSAGE_PREFIX "gpuquota: "

/* Follows GQ_MESSAGE_PREFIX in a warning. */
#define GQ_MESSAGE_WARNING "warning: "

/* Follows GQ_MESSAGE_PREFIX in the first line of a refusal. */
#define GQ_MESSAGE_REFUSED "refused "

/* Starts the warning in the daemon's status that the policy file is held for lack of limits. */
#define GQ_MESSAGE_NO_LIMITS "no limit is left in "

/* Follows the GPU's name in the warning in the daemon's status that the GPU is lost. */
#define GQ_MESSAGE_LOST ": it is lost, and new work avoids it; "

/* Follows "GPU 1" in the message about a context that failed, although not for lack of room. */
#define GQ_MESSAGE_NO_CONTEXT " gave this program no CUDA context"

/* The next step for memory whose holder we cannot name. */
#define GQ_MESSAGE_FUSER "'sudo fuser -v /dev/nvidia*' shows who has the GPUs open"

/* Starts the line with which the shim, under GPUQUOTA_DEBUG, says that it has met Apptainer. */
#define GQ_MESSAGE_IN_APPTAINER "looking after the containers of"
