/* SPDX-License-Identifier: MIT */
/*
 * Stream capture, and the calls that spoil one. A spoilt capture fails all that is submitted to it
 * and yields no graph. A capture stays within the stream in which it began.
 */
#include "driver.h"

enum capture_status {
	STATUS_NONE,
	STATUS_ACTIVE,
	STATUS_SPOILT
};

static __thread int thread_mode = CU_CAPTURE_GLOBAL;
static unsigned int captures_open, captures_begun;

static struct stream *capturing_next(struct stream *stream)
{
	if (!captures_open)
		return NULL;
	do
		stream = stream_next(stream);
	while (stream && !stream->capture.graph);
	return stream;
}

#define for_each_capturing(item) \
	for (struct stream *item = capturing_next(NULL); item; item = capturing_next(item))

CUresult capture_forbid(struct stream *stream)
{
	if (!stream->capture.graph)
		return CUDA_SUCCESS;
	stream->capture.spoilt = true;
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult capture_forbid_context(struct context *ctx)
{
	CUresult res = CUDA_SUCCESS;

	for_each_capturing(stream)
		if (context_owner(stream->ctx) == context_owner(ctx))
			res = capture_forbid(stream);
	return res;
}

static bool bans_unsafe_calls(const struct capture *capture)
{
	if (thread_mode == CU_CAPTURE_RELAXED || capture->mode == CU_CAPTURE_RELAXED)
		return false;
	return capture->thread == thread_id() ||
	       (thread_mode == CU_CAPTURE_GLOBAL && capture->mode == CU_CAPTURE_GLOBAL);
}

CUresult capture_check_unsafe(void)
{
	CUresult res = CUDA_SUCCESS;

	for_each_capturing(stream)
		if (bans_unsafe_calls(&stream->capture))
			res = capture_forbid(stream);
	return res;
}

CUresult capture_check_query(void)
{
	return sim->settings.queries_are_unsafe ? capture_check_unsafe() : CUDA_SUCCESS;
}

static bool is_legacy(const struct stream *stream)
{
	return stream->builtin && !stream->thread;
}

/* The legacy stream waits for each blocking stream of its context. */
static bool waits_for(const struct stream *stream, const struct stream *other)
{
	return is_legacy(stream) && other->ctx == stream->ctx && !other->flags;
}

CUresult capture_check_stream(const struct stream *stream)
{
	CUresult res = CUDA_SUCCESS;

	if (stream->capture.spoilt)
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	for_each_capturing(other) {
		if (waits_for(stream, other)) {
			capture_forbid(other);
			res = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
		}
	}
	return res;
}

static struct graph *capture_close(struct stream *stream)
{
	struct graph *graph = stream->capture.graph;

	stream->capture = (struct capture){ 0 };
	captures_open--;
	return graph;
}

void capture_abandon(struct stream *stream)
{
	if (stream->capture.graph)
		graph_end(capture_close(stream));
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode)
{
	struct graph *graph;

	DRIVER_ENTER();
	REQUIRE(mode >= CU_CAPTURE_GLOBAL && mode <= CU_CAPTURE_RELAXED);
	TRY(stream_find(&stream));
	if (is_legacy(stream))
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (stream->capture.graph)
		return CUDA_ERROR_ILLEGAL_STATE;
	TRY(graph_new(&graph));
	stream->capture = (struct capture){ graph, ++captures_begun, thread_id(), mode, false };
	captures_open++;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, int mode)
{
	return cuStreamBeginCapture_v2(per_thread(stream), mode);
}

CUresult cuStreamBeginCapture(CUstream stream)
{
	return cuStreamBeginCapture_v2(stream, CU_CAPTURE_GLOBAL);
}

CUresult cuStreamBeginCapture_ptsz(CUstream stream)
{
	return cuStreamBeginCapture(per_thread(stream));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	DRIVER_ENTER();
	REQUIRE(graph);
	TRY(stream_find(&stream));
	*graph = NULL;
	if (!stream->capture.graph)
		return CUDA_ERROR_ILLEGAL_STATE;
	if (stream->capture.mode != CU_CAPTURE_RELAXED && stream->capture.thread != thread_id())
		return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
	if (stream->capture.spoilt) {
		capture_abandon(stream);
		return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	}
	*graph = capture_close(stream);
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph)
{
	return cuStreamEndCapture(per_thread(stream), graph);
}

CUresult cuStreamIsCapturing(CUstream stream, int *status)
{
	DRIVER_ENTER();
	REQUIRE(status);
	TRY(stream_find(&stream));
	for_each_capturing(other)
		if (waits_for(stream, other))
			return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	*status = STATUS_NONE;
	if (stream->capture.graph)
		*status = stream->capture.spoilt ? STATUS_SPOILT : STATUS_ACTIVE;
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing_ptsz(CUstream stream, int *status)
{
	return cuStreamIsCapturing(per_thread(stream), status);
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode)
{
	int old = thread_mode;

	DRIVER_ENTER();
	REQUIRE(mode && *mode >= CU_CAPTURE_GLOBAL && *mode <= CU_CAPTURE_RELAXED);
	thread_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}
