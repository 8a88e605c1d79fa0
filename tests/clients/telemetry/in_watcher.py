"""Runs in Watcher's environment, with its collector, notification listener and actions, but not its database or API.

Each line of standard input is a JSON list: `["model"]`, or an action's name and parameters. Each gets a line back.
"""

import json
import sys

import oslo_messaging
import oslo_service.backend
from watcher import conf
from watcher.applier.loading.default import DefaultActionLoader
from watcher.common import rpc
from watcher.decision_engine.loading.default import ClusterDataModelCollectorLoader


def listen(endpoints):
    pairs = (name.split(".") for name in conf.CONF.watcher_decision_engine.notification_topics)
    targets = [oslo_messaging.Target(exchange=exchange, topic=topic) for exchange, topic in pairs]
    listener = rpc.get_notification_listener(targets, endpoints, rpc.JsonPayloadSerializer(), pool=conf.CONF.host)
    listener.start(override_pool_size=1)


def describe(model):
    def server(instance):
        return {field: instance[field] for field in ("name", "state", "vcpus", "memory", "locked")}

    return {
        node.hostname: {
            "status": node.status,
            "state": node.state,
            "vcpus": node.vcpus,
            "servers": {instance.uuid: server(instance) for instance in model.get_node_instances(node)},
        }
        for node in model.get_all_compute_nodes().values()
    }


def carry_out(name, parameters):
    action = DefaultActionLoader().load(name)
    action.input_parameters = parameters
    action.validate_parameters()
    action.pre_condition()
    result = action.execute()
    action.post_condition()
    return result


if __name__ == "__main__":
    oslo_service.backend.init_backend(oslo_service.backend.BackendType.THREADING)
    # The backend must be chosen before this is imported.
    from watcher.common import service

    service.prepare_service(["watcher", "--config-file", sys.argv[1]])
    collector = ClusterDataModelCollectorLoader().load("compute")
    collector.get_audit_scope_handler([])
    # The model is read from the API only here. From now on, only notifications change it.
    collector.synchronize()
    listen(collector.notification_endpoints)
    for line in sys.stdin:
        name, *parameters = json.loads(line)
        answer = (
            describe(collector.get_latest_cluster_data_model()) if name == "model" else carry_out(name, *parameters)
        )
        print(json.dumps(answer), flush=True)
