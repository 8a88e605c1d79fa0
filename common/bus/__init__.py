"""The message bus: RabbitMQ, or queues inside one process."""
