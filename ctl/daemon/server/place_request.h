/* SPDX-License-Identifier: MIT */
/* Answering the shim's request PLACE; see core/protocol/place.h. */
#pragma once

#include "core/protocol/place.h"
#include "ctl/daemon/server/peer.h"
#include "ctl/daemon/state/user.h"

/* Answers @request of a process of @login, whose origin is in @peer. Returns as a handler does. */
int place_request_handle(struct peer *peer, const struct gq_place_request *request,
			 struct user *login);
