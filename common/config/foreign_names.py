"""Names that other projects use in their files, by section. tools/write-foreign-names writes this."""

# Of every release of the libraries that Wharfinger has worked with.
LIBRARY_OPTIONS = {
    "DEFAULT": """
        control_exchange debug default_log_levels executor_thread_pool_size fatal_deprecations instance_format
        instance_uuid_format log_color log_config log_config_append log_date_format log_dir log_file log_rotate_interval
        log_rotate_interval_type log_rotation_type logdir logfile logging_context_format_string
        logging_debug_format_suffix logging_default_format_string logging_exception_prefix logging_user_identity_format
        max_logfile_count max_logfile_size_mb publish_errors rate_limit_burst rate_limit_except_level
        rate_limit_interval rpc_ping_enabled rpc_response_timeout rpc_thread_pool_size syslog_log_facility transport_url
        use_journal use_json use_stderr use_syslog watch_log_file
    """,
    "cinder": """
        application_credential_id application_credential_name application_credential_secret auth_plugin auth_section
        auth_type auth_url cafile certfile collect_timing connect_retries connect_retry_delay default_domain_id
        default_domain_name domain_id domain_name endpoint endpoint_override insecure interface keyfile max_version
        min_version password project_domain_id project_domain_name project_id project_name region_name
        retriable_status_codes service_name service_type split_loggers status_code_retries status_code_retry_delay
        system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name
        user_id user_name username valid_interfaces version
    """,
    "cors": """
        allow_credentials allow_headers allow_methods allowed_origin expose_headers max_age
    """,
    "glance": """
        application_credential_id application_credential_name application_credential_secret auth_plugin auth_section
        auth_type auth_url cafile certfile collect_timing connect_retries connect_retry_delay default_domain_id
        default_domain_name domain_id domain_name endpoint endpoint_override insecure interface keyfile max_version
        min_version password project_domain_id project_domain_name project_id project_name region_name
        retriable_status_codes service_name service_type split_loggers status_code_retries status_code_retry_delay
        system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name
        user_id user_name username valid_interfaces version
    """,
    "ironic": """
        application_credential_id application_credential_name application_credential_secret auth_plugin auth_section
        auth_type auth_url cafile certfile collect_timing connect_retries connect_retry_delay default_domain_id
        default_domain_name domain_id domain_name endpoint endpoint_override insecure interface keyfile max_version
        min_version password project_domain_id project_domain_name project_id project_name region_name
        retriable_status_codes service_name service_type split_loggers status_code_retries status_code_retry_delay
        system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name
        user_id user_name username valid_interfaces version
    """,
    "keystone_authtoken": """
        application_credential_id application_credential_name application_credential_secret auth_plugin auth_section
        auth_type auth_uri auth_url auth_version cache cache_secret_key cache_security_strategy cafile certfile
        default_domain_id default_domain_name delay_auth_decision domain_id domain_name endpoint enforce_token_bind
        http_connect_timeout http_request_max_retries include_service_catalog insecure interface keyfile
        memcache_password memcache_pool_conn_get_timeout memcache_pool_dead_retry memcache_pool_maxsize
        memcache_pool_socket_timeout memcache_pool_unused_timeout memcache_sasl_enabled memcache_secret_key
        memcache_security_strategy memcache_servers memcache_tls_allowed_ciphers memcache_tls_cafile
        memcache_tls_certfile memcache_tls_enabled memcache_tls_keyfile memcache_use_advanced_pool memcache_username
        memcached_servers password project_domain_id project_domain_name project_id project_name region_name
        service_token_roles service_token_roles_required service_type system_scope tenant_id tenant_name
        token_cache_time trust_id use_oslo_cache user_domain_id user_domain_name user_id user_name username
        www_authenticate_uri
    """,
    "neutron": """
        application_credential_id application_credential_name application_credential_secret auth_plugin auth_section
        auth_type auth_url cafile certfile collect_timing connect_retries connect_retry_delay default_domain_id
        default_domain_name domain_id domain_name endpoint endpoint_override insecure interface keyfile max_version
        min_version password project_domain_id project_domain_name project_id project_name region_name
        retriable_status_codes service_name service_type split_loggers status_code_retries status_code_retry_delay
        system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name
        user_id user_name username valid_interfaces version
    """,
    "oslo_messaging_metrics": """
        metrics_buffer_size metrics_enabled metrics_process_name metrics_socket_file metrics_thread_stop_timeout
    """,
    "oslo_messaging_rabbit": """
        amqp_auto_delete amqp_durable_queues conn_pool_min_size conn_pool_ttl direct_mandatory_flag
        enable_cancel_on_failover heartbeat_in_pthread heartbeat_rate heartbeat_timeout_threshold hostname
        kombu_compression kombu_failover_strategy kombu_missing_consumer_retry_timeout kombu_reconnect_delay
        kombu_reconnect_splay kombu_reconnect_timeout processname rabbit_ha_queues rabbit_interval_max
        rabbit_login_method rabbit_qos_prefetch_count rabbit_quorum_delivery_limit rabbit_quorum_max_memory_bytes
        rabbit_quorum_max_memory_length rabbit_quorum_queue rabbit_retry_backoff rabbit_retry_interval
        rabbit_stream_fanout rabbit_transient_queues_ttl rabbit_transient_quorum_queue rpc_conn_pool_size ssl
        ssl_ca_file ssl_cert_file ssl_enforce_fips_mode ssl_enforce_hostname_verification ssl_key_file ssl_version
        tls_maximum_version tls_minimum_version use_queue_manager
    """,
    "oslo_middleware": """
        enable_proxy_headers_parsing http_basic_auth_user_file max_request_body_size
    """,
    "oslo_policy": """
        enforce_new_defaults enforce_scope policy_default_rule policy_dirs policy_file remote_content_type
        remote_ssl_ca_crt_file remote_ssl_client_crt_file remote_ssl_client_key_file remote_ssl_verify_server_crt
        remote_timeout
    """,
}

# Of Nova, Placement and their libraries.
NOVA_OPTIONS = {
    "DEFAULT": """
        allow_resize_to_same_host api_paste_config arq_binding_timeout auth_strategy backdoor_port backdoor_socket
        block_device_allocate_retries block_device_allocate_retries_interval cell_worker_thread_pool_size cert
        compute_driver compute_monitors concurrency_backend config_drive_format console_allowed_origins console_host
        console_token_ttl cpu_allocation_ratio daemon default_access_ip_network_name default_availability_zone
        default_ephemeral_format default_green_pool_size default_notification_level default_schedule_zone
        default_thread_pool_size disk_allocation_ratio enable_new_services flat_injected force_config_drive
        force_raw_images graceful_shutdown_timeout heal_instance_info_cache_interval host image_cache_manager_interval
        image_cache_subdirectory_name initial_cpu_allocation_ratio initial_disk_allocation_ratio
        initial_ram_allocation_ratio injected_network_template instance_build_timeout instance_delete_interval
        instance_name_template instance_usage_audit instance_usage_audit_period instances_path
        internal_service_availability_zone key live_migration_retry_count log_options long_rpc_timeout
        manager_shutdown_timeout max_concurrent_builds max_concurrent_live_migrations max_concurrent_snapshots
        max_local_block_devices maximum_instance_delete_attempts migrate_max_retries mkisofs_cmd my_block_storage_ip
        my_ip my_shared_fs_storage_ip network_allocate_retries network_device_mtu non_inheritable_image_properties
        notification_format notify_on_state_change novncproxy_base_url novncproxy_host novncproxy_port
        osapi_compute_unique_server_name_scope ovs_vsctl_timeout password_length pci_alias pci_passthrough_whitelist
        periodic_enable periodic_fuzzy_delay pointer_model preallocate_images pybasedir quota_cores
        quota_injected_file_content_bytes quota_injected_file_path_length quota_injected_files quota_instances
        quota_key_pairs quota_metadata_items quota_ram quota_server_group_members quota_server_groups
        ram_allocation_ratio reboot_timeout reclaim_instance_interval record reimage_timeout_per_gb
        remove_unused_base_images remove_unused_original_minimum_age_seconds report_interval rescue_timeout
        reserved_host_cpus reserved_host_disk_mb reserved_host_memory_mb reserved_huge_pages resize_confirm_window
        resize_fs_using_block_device resume_guests_state_on_host_boot rootwrap_config run_external_periodic_tasks
        running_deleted_instance_action running_deleted_instance_poll_interval running_deleted_instance_timeout
        scheduler_instance_sync_interval secure_proxy_ssl_header service_down_time servicegroup_driver
        shelved_offload_time shelved_poll_interval shutdown_timeout source_is_ipv6 ssl_only
        stale_share_access_reconcile_interval state_path sync_power_state_interval sync_power_state_pool_size tempdir
        thread_pool_statistic_period timeout_nbd update_resources_interval use_cow_images use_rootwrap_daemon
        vcpu_pin_set vif_plugging_is_fatal vif_plugging_timeout virt_mkfs vnc_enabled volume_usage_poll_interval web
    """,
    "api": """
        auth_strategy compute_link_prefix config_drive_skip_versions dhcp_domain enable_instance_password
        glance_link_prefix instance_list_cells_batch_fixed_size instance_list_cells_batch_strategy
        instance_list_per_project_cells list_records_by_skipping_down_cells local_metadata_per_cell max_limit
        metadata_cache_expiration neutron_default_project_id neutron_default_tenant_id response_validation
        use_neutron_default_nets vendordata_dynamic_connect_timeout vendordata_dynamic_failure_fatal
        vendordata_dynamic_read_timeout vendordata_dynamic_ssl_certfile vendordata_dynamic_targets
        vendordata_jsonfile_path vendordata_providers
    """,
    "api_database": """
        asyncio_connection asyncio_slave_connection backend connection connection_debug connection_parameters
        connection_recycle_time connection_trace db_inc_retry_interval db_max_retries db_max_retry_interval
        db_retry_interval max_overflow max_pool_size max_retries mysql_sql_mode mysql_wsrep_sync_wait pool_timeout
        retry_interval slave_connection sqlite_synchronous synchronous_reader
    """,
    "barbican": """
        auth_endpoint barbican_api_version barbican_endpoint barbican_endpoint_type barbican_region_name cafile certfile
        collect_timing insecure keyfile number_of_retries retry_delay send_service_user_token split_loggers timeout
        tls_ciphers tls_min_version verify_ssl verify_ssl_path
    """,
    "barbican_service_user": """
        auth_plugin auth_section auth_type cafile certfile collect_timing insecure keyfile split_loggers timeout
        tls_ciphers tls_min_version
    """,
    "cache": """
        backend backend_argument backend_expiration_time config_prefix dead_timeout debug_cache_backend
        enable_retry_client enable_socket_keepalive enabled expiration_time hashclient_dead_timeout
        hashclient_retry_attempts hashclient_retry_delay hashclient_retry_timeout memcache_dead_retry memcache_password
        memcache_pool_connection_get_timeout memcache_pool_flush_on_reconnect memcache_pool_maxsize
        memcache_pool_unused_timeout memcache_sasl_enabled memcache_servers memcache_socket_timeout memcache_username
        password proxies redis_db redis_password redis_sentinel_service_name redis_sentinels redis_server
        redis_socket_timeout redis_username retry_attempts retry_delay socket_keepalive_count socket_keepalive_idle
        socket_keepalive_interval socket_timeout tls_allowed_ciphers tls_cafile tls_certfile tls_enabled tls_keyfile
        username valkey_db valkey_sentinel_service_name valkey_sentinels valkey_server
    """,
    "cinder": """
        auth_plugin auth_section auth_type auth_url cafile catalog_info certfile collect_timing cross_az_attach debug
        default_domain_id default_domain_name domain_id domain_name endpoint_template http_retries insecure keyfile
        os_region_name password project_domain_id project_domain_name project_id project_name split_loggers system_scope
        tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name user_id
        user_name username
    """,
    "compute": """
        consecutive_build_service_disable_threshold cpu_dedicated_set cpu_shared_set image_type_exclude_list
        live_migration_wait_for_vif_plug max_concurrent_disk_ops max_disk_devices_to_attach
        packing_host_numa_cells_allocation_strategy provider_config_location resource_provider_association_refresh
        sharing_providers_max_uuids_per_request shutdown_retry_interval update_resources_max_workers vmdk_allowed_types
    """,
    "conductor": """
        workers
    """,
    "console": """
        allowed_origins ssl_ciphers ssl_minimum_version
    """,
    "consoleauth": """
        enforce_session_timeout token_ttl
    """,
    "cyborg": """
        cafile certfile collect_timing connect_retries connect_retry_delay endpoint_override insecure keyfile
        region_name retriable_status_codes service_name service_type split_loggers status_code_retries
        status_code_retry_delay timeout tls_ciphers tls_min_version valid_interfaces
    """,
    "database": """
        asyncio_connection asyncio_slave_connection backend connection connection_debug connection_parameters
        connection_recycle_time connection_trace db_inc_retry_interval db_max_retries db_max_retry_interval
        db_retry_interval max_overflow max_pool_size max_retries mysql_sql_mode mysql_wsrep_sync_wait pool_timeout
        retry_interval slave_connection sqlite_synchronous synchronous_reader use_db_reconnect
    """,
    "devices": """
        enabled_mdev_types enabled_vgpu_types
    """,
    "ephemeral_storage_encryption": """
        cipher default_format enabled key_size
    """,
    "filter_scheduler": """
        aggregate_image_properties_isolation_namespace aggregate_image_properties_isolation_separator available_filters
        build_failure_weight_multiplier cpu_weight_multiplier cross_cell_move_weight_multiplier disk_weight_multiplier
        enabled_filters host_subset_size hypervisor_version_weight_multiplier image_properties_default_architecture
        image_props_weight_multiplier image_props_weight_setting io_ops_weight_multiplier isolated_hosts isolated_images
        max_instances_per_host max_io_ops_per_host num_instances_weight_multiplier pci_in_placement
        pci_weight_multiplier ram_weight_multiplier restrict_isolated_hosts_to_isolated_images
        shuffle_best_same_weighed_hosts soft_affinity_weight_multiplier soft_anti_affinity_weight_multiplier
        track_instance_changes weight_classes
    """,
    "glance": """
        api_servers cafile certfile collect_timing connect_retries connect_retry_delay debug
        default_trusted_certificate_ids enable_certificate_validation enable_rbd_download endpoint_override insecure
        keyfile num_retries rbd_ceph_conf rbd_connect_timeout rbd_pool rbd_user region_name retriable_status_codes
        service_name service_type split_loggers status_code_retries status_code_retry_delay timeout tls_ciphers
        tls_min_version valid_interfaces verify_glance_signatures
    """,
    "guestfs": """
        debug
    """,
    "healthcheck": """
        allowed_source_ranges backends detailed disable_by_file_path disable_by_file_paths enable_by_file_paths
        ignore_proxied_requests
    """,
    "image_cache": """
        manager_interval precache_concurrency remove_unused_base_images remove_unused_original_minimum_age_seconds
        remove_unused_resized_minimum_age_seconds subdirectory_name
    """,
    "ironic": """
        api_max_retries api_retry_interval auth_plugin auth_section auth_type auth_url cafile certfile collect_timing
        conductor_group connect_retries connect_retry_delay domain_id domain_name endpoint_override insecure keyfile
        partition_key password peer_list project_domain_id project_domain_name project_id project_name region_name
        retriable_status_codes serial_console_state_timeout service_name service_type shard split_loggers
        status_code_retries status_code_retry_delay system_scope timeout tls_ciphers tls_min_version trust_id
        user_domain_id user_domain_name user_id user_name username valid_interfaces vnc_console_state_timeout
    """,
    "key_manager": """
        api_class auth_type auth_url backend domain_id domain_name fixed_key password project_domain_id
        project_domain_name project_id project_name reauthenticate token trust_id user_domain_id user_domain_name
        user_id username
    """,
    "keymgr": """
        fixed_key
    """,
    "keystone": """
        auth_plugin auth_section auth_type auth_url cafile certfile collect_timing connect_retries connect_retry_delay
        default_domain_id default_domain_name domain_id domain_name endpoint_override insecure keyfile password
        project_domain_id project_domain_name project_id project_name region_name retriable_status_codes service_name
        service_type split_loggers status_code_retries status_code_retry_delay system_scope tenant_id tenant_name
        timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name user_id user_name username
        valid_interfaces
    """,
    "libvirt": """
        ceph_mount_options ceph_mount_point_base connection_uri cpu_mode cpu_model cpu_model_extra_flags cpu_models
        cpu_power_governor_high cpu_power_governor_low cpu_power_management cpu_power_management_strategy
        device_detach_attempts device_detach_timeout disk_cachemodes disk_prefix enabled_perf_events file_backed_memory
        gid_maps hw_disk_discard hw_machine_type images_address_space_limit images_cpu_time_limit images_rbd_ceph_conf
        images_rbd_glance_copy_poll_interval images_rbd_glance_copy_timeout images_rbd_glance_store_name images_rbd_pool
        images_type images_volume_group inject_key inject_partition inject_password iscsi_iface iscsi_transport
        iscsi_use_multipath iser_use_multipath live_migration_bandwidth live_migration_completion_timeout
        live_migration_downtime live_migration_downtime_delay live_migration_downtime_steps live_migration_inbound_addr
        live_migration_monitor_interval live_migration_parallel_connections live_migration_permit_auto_converge
        live_migration_permit_post_copy live_migration_scheme live_migration_timeout_action live_migration_tunnelled
        live_migration_uri live_migration_with_native_tls max_queues mem_stats_period_seconds migration_inbound_addr
        nfs_mount_options nfs_mount_point_base num_aoe_discover_tries num_intel_tdx_guests num_iscsi_scan_tries
        num_iser_scan_tries num_nvme_discover_tries num_pcie_ports num_volume_scan_tries pmem_namespaces
        quobyte_client_cfg quobyte_mount_point_base rbd_connect_timeout rbd_destroy_volume_retries
        rbd_destroy_volume_retry_interval rbd_secret_uuid rbd_user realtime_scheduler_priority
        remote_filesystem_transport remove_unused_resized_minimum_age_seconds rescue_image_id rescue_kernel_id
        rescue_ramdisk_id rng_dev_path rx_queue_size smbfs_mount_options smbfs_mount_point_base snapshot_compression
        snapshot_image_format snapshots_directory sparse_logical_volumes supported_tpm_secret_security swtpm_enabled
        swtpm_group swtpm_user sysinfo_serial tb_cache_size tx_queue_size uid_maps use_default_aio_mode_for_volumes
        use_virtio_for_bridges virt_type volume_clear volume_clear_size volume_enforce_multipath volume_use_multipath
        vzstorage_cache_path vzstorage_log_path vzstorage_mount_group vzstorage_mount_opts vzstorage_mount_perms
        vzstorage_mount_point_base vzstorage_mount_user wait_soft_reboot_seconds
    """,
    "manila": """
        auth_plugin auth_section auth_type auth_url cafile certfile collect_timing domain_id domain_name insecure
        keyfile password project_domain_id project_domain_name project_id project_name share_apply_policy_timeout
        split_loggers system_scope timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name user_id
        user_name username
    """,
    "metrics": """
        required weight_multiplier weight_of_unavailable weight_setting
    """,
    "mks": """
        enabled mksproxy_base_url
    """,
    "neutron": """
        auth_plugin auth_section auth_type auth_url cafile certfile collect_timing connect_retries connect_retry_delay
        default_domain_id default_domain_name default_floating_pool domain_id domain_name endpoint_override
        extension_sync_interval http_retries insecure keyfile metadata_proxy_shared_secret ovs_bridge password physnets
        project_domain_id project_domain_name project_id project_name region_name retriable_status_codes
        service_metadata_proxy service_name service_type split_loggers status_code_retries status_code_retry_delay
        system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name
        user_id user_name username valid_interfaces
    """,
    "notifications": """
        bdms_in_notifications default_level include_share_mapping notification_format notify_on_state_change
        versioned_notifications_topics
    """,
    "os_brick": """
        lock_path wait_mpath_device_attempts wait_mpath_device_interval
    """,
    "os_vif_ovs": """
        default_qos_type isolate_vif network_device_mtu ovs_vsctl_timeout ovsdb_connection ovsdb_interface
        per_port_bridge
    """,
    "oslo_concurrency": """
        disable_process_locking lock_path
    """,
    "oslo_limit": """
        auth_url cafile certfile collect_timing connect_retries connect_retry_delay default_domain_id
        default_domain_name domain_id domain_name endpoint_id endpoint_interface endpoint_override endpoint_region_name
        endpoint_service_name endpoint_service_type insecure keyfile max_version min_version password project_domain_id
        project_domain_name project_id project_name region_name retriable_status_codes service_name service_type
        split_loggers status_code_retries status_code_retry_delay system_scope tenant_id tenant_name timeout tls_ciphers
        tls_min_version trust_id user_domain_id user_domain_name user_id user_name username valid_interfaces version
    """,
    "oslo_messaging_kafka": """
        compression_codec consumer_group enable_auto_commit kafka_consumer_timeout kafka_max_fetch_bytes
        max_poll_records producer_batch_size producer_batch_timeout sasl_mechanism security_protocol ssl_cafile
        ssl_client_cert_file ssl_client_key_file ssl_client_key_password
    """,
    "oslo_messaging_notifications": """
        driver retry topics transport_url
    """,
    "oslo_messaging_tracing": """
        insecure otel_exporter_otlp_endpoint otlp_protocol tracing_enabled tracing_service_name
    """,
    "oslo_middleware_tracing": """
        enabled insecure otlp_endpoint otlp_protocol sampling_rate service_name
    """,
    "oslo_reports": """
        file_event_handler file_event_handler_interval log_dir
    """,
    "oslo_versionedobjects": """
        fatal_exception_format_errors
    """,
    "pci": """
        alias device_spec passthrough_whitelist report_in_placement
    """,
    "placement": """
        allocation_candidates_generation_strategy allocation_conflict_retry_count auth_plugin auth_section auth_type
        auth_url cafile certfile collect_timing connect_retries connect_retry_delay default_domain_id
        default_domain_name domain_id domain_name endpoint_override incomplete_consumer_project_id
        incomplete_consumer_user_id insecure keyfile max_allocation_candidates password project_domain_id
        project_domain_name project_id project_name randomize_allocation_candidates region_name retriable_status_codes
        service_name service_type split_loggers status_code_retries status_code_retry_delay system_scope tenant_id
        tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id user_domain_name user_id user_name
        username valid_interfaces
    """,
    "placement_database": """
        connection connection_debug connection_parameters connection_recycle_time connection_trace max_overflow
        max_pool_size max_retries mysql_sql_mode pool_timeout retry_interval slave_connection sqlite_synchronous
        sync_on_startup
    """,
    "privsep": """
        capabilities group helper_command log_daemon_traceback logger_name thread_pool_size user
    """,
    "profiler": """
        connection_string enabled es_doc_type es_scroll_size es_scroll_time filter_error_trace hmac_keys
        profiler_enabled sentinel_service_name socket_timeout trace_requests trace_sqlalchemy
    """,
    "profiler_jaeger": """
        process_tags service_name_prefix
    """,
    "profiler_otlp": """
        service_name_prefix
    """,
    "quota": """
        cores count_usage_from_placement driver injected_file_content_bytes injected_file_path_length injected_files
        instances key_pairs metadata_items ram recheck_quota server_group_members server_groups
        unified_limits_resource_list unified_limits_resource_strategy
    """,
    "scheduler": """
        discover_hosts_in_cells_interval enable_isolated_aggregate_filtering image_metadata_prefilter
        limit_tenants_to_placement_aggregate max_attempts max_placement_results placement_aggregate_required_for_tenants
        query_placement_for_image_type_support query_placement_for_routed_network_aggregates workers
    """,
    "serial_console": """
        base_url enabled port_range proxyclient_address serialproxy_host serialproxy_port
    """,
    "service_user": """
        auth_plugin auth_section auth_type auth_url cafile certfile collect_timing default_domain_id default_domain_name
        domain_id domain_name insecure keyfile password project_domain_id project_domain_name project_id project_name
        send_service_user_token split_loggers system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version
        trust_id user_domain_id user_domain_name user_id user_name username
    """,
    "spice": """
        agent_enabled enabled html5proxy_base_url html5proxy_host html5proxy_port image_compression jpeg_compression
        playback_compression require_secure server_listen server_proxyclient_address spice_direct_proxy_base_url
        streaming_mode zlib_compression
    """,
    "upgrade_levels": """
        baseapi compute conductor scheduler
    """,
    "vault": """
        approle_role_id approle_secret_id auth_method auth_path kv_mountpoint kv_path kv_version namespace root_token_id
        ssl_ca_crt_file timeout token_file token_role use_ssl vault_url
    """,
    "vendordata_dynamic_auth": """
        auth_plugin auth_section auth_type auth_url cafile certfile collect_timing default_domain_id default_domain_name
        domain_id domain_name insecure keyfile password project_domain_id project_domain_name project_id project_name
        split_loggers system_scope tenant_id tenant_name timeout tls_ciphers tls_min_version trust_id user_domain_id
        user_domain_name user_id user_name username
    """,
    "vmware": """
        api_retry_count ca_file cache_prefix cluster_name connection_pool_size console_delay_seconds datastore_regex
        host_ip host_password host_port host_username insecure integration_bridge maximum_objects pbm_default_policy
        pbm_enabled pbm_wsdl_location serial_log_dir serial_port_proxy_uri serial_port_service_uri task_poll_interval
        use_linked_clone vnc_keymap vnc_port vnc_port_total
    """,
    "vnc": """
        auth_schemes enabled novncproxy_base_url novncproxy_host novncproxy_port server_listen
        server_proxyclient_address vencrypt_ca_certs vencrypt_client_cert vencrypt_client_key
    """,
    "workarounds": """
        disable_compute_service_check_for_ffu disable_deep_image_inspection disable_fallback_pcpu_query
        disable_group_policy_check_upcall disable_libvirt_livesnapshot disable_rootwrap enable_numa_live_migration
        enable_qemu_monitor_announce_self ensure_libvirt_rbd_instance_dir_cleanup handle_virt_lifecycle_events
        libvirt_disable_apic never_download_image_if_on_rbd optimize_for_wide_provider_trees
        qemu_monitor_announce_self_count qemu_monitor_announce_self_interval reserve_disk_resource_for_image_cache
        skip_cpu_compare_at_startup skip_cpu_compare_on_dest skip_hypervisor_version_check_on_lm
        skip_reserve_in_use_ironic_nodes unified_limits_count_pcpu_as_vcpu wait_for_vif_plugged_event_during_hard_reboot
    """,
    "wsgi": """
        api_paste_config secure_proxy_ssl_header
    """,
    "zvm": """
        ca_file cloud_connector_url image_tmp_path reachable_timeout
    """,
}

# Nova's policy rules, with their former names.
NOVA_RULES = {
    "policy": """
        admin_api admin_or_owner compute:aggregates:images compute:server:topology:host:index
        compute:server:topology:index compute:servers:create:requested_destination compute:servers:resize:cross_cell
        context_is_admin network:attach_external_network os_compute_api:extensions os_compute_api:ips:index
        os_compute_api:ips:show os_compute_api:limits os_compute_api:limits:other_project
        os_compute_api:os-admin-actions:inject_network_info os_compute_api:os-admin-actions:reset_state
        os_compute_api:os-admin-password os_compute_api:os-aggregates:add_host os_compute_api:os-aggregates:create
        os_compute_api:os-aggregates:delete os_compute_api:os-aggregates:index os_compute_api:os-aggregates:remove_host
        os_compute_api:os-aggregates:set_metadata os_compute_api:os-aggregates:show os_compute_api:os-aggregates:update
        os_compute_api:os-assisted-volume-snapshots:create os_compute_api:os-assisted-volume-snapshots:delete
        os_compute_api:os-attach-interfaces os_compute_api:os-attach-interfaces:create
        os_compute_api:os-attach-interfaces:delete os_compute_api:os-attach-interfaces:list
        os_compute_api:os-attach-interfaces:show os_compute_api:os-availability-zone:detail
        os_compute_api:os-availability-zone:list os_compute_api:os-baremetal-nodes
        os_compute_api:os-baremetal-nodes:list os_compute_api:os-baremetal-nodes:show
        os_compute_api:os-console-auth-tokens os_compute_api:os-console-output os_compute_api:os-create-backup
        os_compute_api:os-deferred-delete os_compute_api:os-deferred-delete:force
        os_compute_api:os-deferred-delete:restore os_compute_api:os-evacuate
        os_compute_api:os-extended-server-attributes os_compute_api:os-flavor-access
        os_compute_api:os-flavor-access:add_tenant_access os_compute_api:os-flavor-access:remove_tenant_access
        os_compute_api:os-flavor-extra-specs:create os_compute_api:os-flavor-extra-specs:delete
        os_compute_api:os-flavor-extra-specs:index os_compute_api:os-flavor-extra-specs:show
        os_compute_api:os-flavor-extra-specs:update os_compute_api:os-flavor-manage:create
        os_compute_api:os-flavor-manage:delete os_compute_api:os-flavor-manage:update
        os_compute_api:os-floating-ip-pools os_compute_api:os-floating-ips os_compute_api:os-floating-ips:add
        os_compute_api:os-floating-ips:create os_compute_api:os-floating-ips:delete os_compute_api:os-floating-ips:list
        os_compute_api:os-floating-ips:remove os_compute_api:os-floating-ips:show os_compute_api:os-hosts
        os_compute_api:os-hosts:list os_compute_api:os-hosts:reboot os_compute_api:os-hosts:show
        os_compute_api:os-hosts:shutdown os_compute_api:os-hosts:start os_compute_api:os-hosts:update
        os_compute_api:os-hypervisors os_compute_api:os-hypervisors:list os_compute_api:os-hypervisors:list-detail
        os_compute_api:os-hypervisors:search os_compute_api:os-hypervisors:servers os_compute_api:os-hypervisors:show
        os_compute_api:os-hypervisors:statistics os_compute_api:os-hypervisors:uptime os_compute_api:os-instance-actions
        os_compute_api:os-instance-actions:events os_compute_api:os-instance-actions:events:details
        os_compute_api:os-instance-actions:list os_compute_api:os-instance-actions:show
        os_compute_api:os-instance-usage-audit-log os_compute_api:os-instance-usage-audit-log:list
        os_compute_api:os-instance-usage-audit-log:show os_compute_api:os-keypairs:create
        os_compute_api:os-keypairs:delete os_compute_api:os-keypairs:index os_compute_api:os-keypairs:show
        os_compute_api:os-lock-server:lock os_compute_api:os-lock-server:unlock
        os_compute_api:os-lock-server:unlock:unlock_override os_compute_api:os-migrate-server:migrate
        os_compute_api:os-migrate-server:migrate:host os_compute_api:os-migrate-server:migrate_live
        os_compute_api:os-migrate-server:migrate_live:host os_compute_api:os-migrations:index
        os_compute_api:os-migrations:index:all_projects os_compute_api:os-migrations:index:host
        os_compute_api:os-multinic os_compute_api:os-multinic:add os_compute_api:os-multinic:remove
        os_compute_api:os-networks:list os_compute_api:os-networks:show os_compute_api:os-networks:view
        os_compute_api:os-pause-server:pause os_compute_api:os-pause-server:unpause
        os_compute_api:os-quota-class-sets:show os_compute_api:os-quota-class-sets:update
        os_compute_api:os-quota-sets:defaults os_compute_api:os-quota-sets:delete os_compute_api:os-quota-sets:detail
        os_compute_api:os-quota-sets:show os_compute_api:os-quota-sets:update os_compute_api:os-remote-consoles
        os_compute_api:os-rescue os_compute_api:os-security-groups os_compute_api:os-security-groups:add
        os_compute_api:os-security-groups:create os_compute_api:os-security-groups:delete
        os_compute_api:os-security-groups:get os_compute_api:os-security-groups:list
        os_compute_api:os-security-groups:remove os_compute_api:os-security-groups:rule:create
        os_compute_api:os-security-groups:rule:delete os_compute_api:os-security-groups:show
        os_compute_api:os-security-groups:update os_compute_api:os-server-diagnostics
        os_compute_api:os-server-external-events:create os_compute_api:os-server-groups:create
        os_compute_api:os-server-groups:delete os_compute_api:os-server-groups:index
        os_compute_api:os-server-groups:index:all_projects os_compute_api:os-server-groups:show
        os_compute_api:os-server-password os_compute_api:os-server-password:clear os_compute_api:os-server-password:show
        os_compute_api:os-server-shares:create os_compute_api:os-server-shares:delete
        os_compute_api:os-server-shares:index os_compute_api:os-server-shares:show os_compute_api:os-server-tags:delete
        os_compute_api:os-server-tags:delete_all os_compute_api:os-server-tags:index os_compute_api:os-server-tags:show
        os_compute_api:os-server-tags:update os_compute_api:os-server-tags:update_all os_compute_api:os-services
        os_compute_api:os-services:delete os_compute_api:os-services:list os_compute_api:os-services:update
        os_compute_api:os-shelve:shelve os_compute_api:os-shelve:shelve_offload os_compute_api:os-shelve:unshelve
        os_compute_api:os-shelve:unshelve_to_host os_compute_api:os-simple-tenant-usage:list
        os_compute_api:os-simple-tenant-usage:show os_compute_api:os-suspend-server:resume
        os_compute_api:os-suspend-server:suspend os_compute_api:os-tenant-networks
        os_compute_api:os-tenant-networks:list os_compute_api:os-tenant-networks:show os_compute_api:os-unrescue
        os_compute_api:os-used-limits os_compute_api:os-volumes os_compute_api:os-volumes-attachments:create
        os_compute_api:os-volumes-attachments:delete os_compute_api:os-volumes-attachments:index
        os_compute_api:os-volumes-attachments:show os_compute_api:os-volumes-attachments:swap
        os_compute_api:os-volumes-attachments:update os_compute_api:os-volumes:create os_compute_api:os-volumes:delete
        os_compute_api:os-volumes:detail os_compute_api:os-volumes:list os_compute_api:os-volumes:show
        os_compute_api:os-volumes:snapshots:create os_compute_api:os-volumes:snapshots:delete
        os_compute_api:os-volumes:snapshots:detail os_compute_api:os-volumes:snapshots:list
        os_compute_api:os-volumes:snapshots:show os_compute_api:server-metadata:create
        os_compute_api:server-metadata:delete os_compute_api:server-metadata:index os_compute_api:server-metadata:show
        os_compute_api:server-metadata:update os_compute_api:server-metadata:update_all
        os_compute_api:servers:allow_all_filters os_compute_api:servers:confirm_resize os_compute_api:servers:create
        os_compute_api:servers:create:attach_network os_compute_api:servers:create:attach_volume
        os_compute_api:servers:create:forced_host os_compute_api:servers:create:trusted_certs
        os_compute_api:servers:create:zero_disk_flavor os_compute_api:servers:create_image
        os_compute_api:servers:create_image:allow_volume_backed os_compute_api:servers:delete
        os_compute_api:servers:detail os_compute_api:servers:detail:get_all_tenants os_compute_api:servers:index
        os_compute_api:servers:index:get_all_tenants os_compute_api:servers:migrations:delete
        os_compute_api:servers:migrations:force_complete os_compute_api:servers:migrations:index
        os_compute_api:servers:migrations:index:host os_compute_api:servers:migrations:show
        os_compute_api:servers:reboot os_compute_api:servers:rebuild os_compute_api:servers:rebuild:trusted_certs
        os_compute_api:servers:resize os_compute_api:servers:revert_resize os_compute_api:servers:show
        os_compute_api:servers:show:flavor-extra-specs os_compute_api:servers:show:host_status
        os_compute_api:servers:show:host_status:unknown-only os_compute_api:servers:start os_compute_api:servers:stop
        os_compute_api:servers:trigger_crash_dump os_compute_api:servers:update project_manager_api
        project_manager_or_admin project_member_api project_member_or_admin project_reader_api project_reader_or_admin
        rule:admin_api rule:admin_or_owner service_api service_or_admin
    """,
}
