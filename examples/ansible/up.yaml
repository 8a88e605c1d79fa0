# Two database servers on different hosts of one zone, with all that they need. docs/user/clients.md has the commands.
- name: The operator's part
  hosts: localhost
  gather_facts: false
  module_defaults:
    group/openstack.cloud.openstack:
      cloud: wharfinger
  tasks:
    - name: Zone
      openstack.cloud.host_aggregate:
        name: fast
        availability_zone: east
        hosts: [host1, host2]
        metadata:
          ssd: "true"

    - name: Flavor
      openstack.cloud.compute_flavor:
        name: db.small
        description: For databases
        vcpus: 2
        ram: 512
        disk: 2
        swap: 0
        extra_specs:
          aggregate_instance_extra_specs:ssd: "true"

    - name: Quota
      openstack.cloud.quota:
        name: demo
        instances: 8
        cores: 16

- name: The project's part
  hosts: localhost
  gather_facts: false
  module_defaults:
    group/openstack.cloud.openstack:
      cloud: wharfinger-demo
  vars:
    public_key_file: "{{ '~/.ssh/id_ed25519.pub' | expanduser }}"
    # start or stop
    standby: start
  tasks:
    - name: Keypair
      openstack.cloud.keypair:
        name: deploy
        public_key_file: "{{ public_key_file }}"

    - name: Group
      openstack.cloud.server_group:
        name: db
        policy: anti-affinity
      register: group

    - name: Servers
      openstack.cloud.server:
        name: "{{ item }}"
        image: demo
        flavor: db.small
        network: private
        auto_ip: false
        # Unless it is named, the module removes this group on its second run.
        security_groups: [default]
        availability_zone: east
        key_name: deploy
        scheduler_hints:
          group: "{{ group.server_group.id }}"
        metadata:
          role: "{{ item }}"
        tags: [db]
        userdata: |
          #cloud-config
          packages: [postgresql]
      loop: [primary, standby]

    - name: The standby's power
      openstack.cloud.server_action:
        name: standby
        action: "{{ standby }}"
