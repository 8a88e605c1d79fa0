# Removes what up.yaml made.
- name: The project's part
  hosts: localhost
  gather_facts: false
  module_defaults:
    group/openstack.cloud.openstack:
      cloud: wharfinger-demo
      state: absent
  tasks:
    - name: Servers
      openstack.cloud.server:
        name: "{{ item }}"
      loop: [primary, standby]

    - name: Group
      openstack.cloud.server_group:
        name: db

    - name: Keypair
      openstack.cloud.keypair:
        name: deploy

- name: The operator's part
  hosts: localhost
  gather_facts: false
  module_defaults:
    group/openstack.cloud.openstack:
      cloud: wharfinger
      state: absent
  tasks:
    - name: Quota
      openstack.cloud.quota:
        name: demo

    - name: Flavor
      openstack.cloud.compute_flavor:
        name: db.small

    - name: Zone
      openstack.cloud.host_aggregate:
        name: fast
