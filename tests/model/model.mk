# SPDX-License-Identifier: MIT
# spin's verifier for the model of the protocol. One serves for all variants, chosen as it starts.

check-built: $(BUILD)/model/pan

# All that the model's processes touch is shared, so partial order reduction would gain nothing.
$(BUILD)/model/pan: tests/model/protocol.pml
	@mkdir -p $(@D)
	cd $(@D) && spin -a $(abspath $<) && \
		$(CC) -w -O1 -DSAFETY -DNOREDUCE -DNOFAIR -DNOCOMP -DVECTORSZ=128 -o pan pan.c
