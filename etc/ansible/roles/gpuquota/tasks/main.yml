# SPDX-License-Identifier: MIT
- name: Copy the package
  ansible.builtin.copy:
    src: "{{ gpuquota_package }}"
    dest: /var/cache/gpuquota.deb
    mode: "0644"
  diff: false
  register: gpuquota_copy

# The apt module would pass over a new build that has the same version number.
- name: Install the package
  ansible.builtin.command: >-
    apt-get install --yes --option DPkg::Lock::Timeout=60
    {{ '--reinstall' if gpuquota_copy is changed else '' }} /var/cache/gpuquota.deb
  environment:
    DEBIAN_FRONTEND: noninteractive
    LC_ALL: C
  register: gpuquota_install
  changed_when: "'Setting up gpuquota' in gpuquota_install.stdout"

# The policy gets a file of its own, because policy.ini and policy.d/grants.ini may hold grants.
# The daemon reads it by itself. "gpuquota reload" would also confirm a file that was cut short.
- name: Push the policy
  ansible.builtin.copy:
    src: "{{ gpuquota_policy }}"
    dest: /etc/gpuquota/policy.d/50-shared.ini
    owner: root
    group: root
    mode: "0644"
    validate: gpuquota check %s

- name: Check the policy together with the server's own files
  ansible.builtin.command: gpuquota check
  register: gpuquota_check
  changed_when: false
  failed_when: gpuquota_check.rc != 0 or 'no limit is left' in gpuquota_check.stderr

# In check mode the package may be missing, and the preload is then off.
- name: See whether the preload is on
  ansible.builtin.command: gpuquota preload
  register: gpuquota_preload
  check_mode: false
  failed_when: false
  changed_when: not gpuquota_preload.stdout.startswith('on')

- name: Turn the preload on
  ansible.builtin.command: gpuquota preload on
  when: gpuquota_preload is changed
