# SPDX-License-Identifier: MIT
# Both files are on the machine that runs Ansible. A relative path starts at the playbook.

# The package that "make deb" has built.
gpuquota_package: gpuquota.deb

# The policy that all servers share.
gpuquota_policy: policy.ini
