"""Services, hypervisors, aggregates and availability zones."""
