# SPDX-License-Identifier: MIT
# Put the package and a policy.ini beside this file, and run:
#
#   ansible-playbook -i big,small, site.yml --check --diff    # to look first
#   ansible-playbook -i big,small, site.yml
- name: Limit GPU memory
  hosts: all
  become: true
  roles:
    - gpuquota
