/* SPDX-License-Identifier: MIT */
/* Prints the result of one allocation through the CUDA runtime. */
#include <stdio.h>

int cudaMalloc(void **ptr, size_t size);

int main(void)
{
	void *ptr;

	printf("%d\n", cudaMalloc(&ptr, 1));
	return 0;
}
