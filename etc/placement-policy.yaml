# Every policy rule of wharfinger-placement, with its default. tools/write-references writes this from the code.
# To change a rule, copy its line without the # to placement-policy.yaml, beside the config file.

# An admin.
#"admin_api": "role:admin"

# Another OpenStack service.
#"service_api": "role:service"

# The default for most requests.
#"admin_or_service_api": "role:admin or role:service"

# A reader of the project in the request.
#"project_reader_api": "role:reader and project_id:%(project_id)s"

# The default for reading a project's usage.
#"admin_or_project_reader_or_service_api": "role:admin or rule:project_reader_api or role:service"

# Find the providers that can satisfy a request for resources.
#   GET /allocation_candidates
#"placement:allocation_candidates:list": "rule:admin_or_service_api"

# Delete a consumer's allocations.
#   DELETE /allocations/{consumer}
#"placement:allocations:delete": "rule:admin_or_service_api"

# List a consumer's allocations.
#   GET /allocations/{consumer}
#"placement:allocations:list": "rule:admin_or_service_api"

# Replace the allocations of several consumers at once.
#   POST /allocations
#"placement:allocations:manage": "rule:admin_or_service_api"

# Replace a consumer's allocations.
#   PUT /allocations/{consumer}
#"placement:allocations:update": "rule:admin_or_service_api"

# Move inventories and allocations between providers at once.
#   POST /reshaper
#"placement:reshaper:reshape": "rule:service_api"

# Create a custom resource class.
#   POST /resource_classes
#"placement:resource_classes:create": "rule:admin_or_service_api"

# Delete a custom resource class.
#   DELETE /resource_classes/{name}
#"placement:resource_classes:delete": "rule:admin_or_service_api"

# List resource classes.
#   GET /resource_classes
#"placement:resource_classes:list": "rule:admin_or_service_api"

# Show a resource class.
#   GET /resource_classes/{name}
#"placement:resource_classes:show": "rule:admin_or_service_api"

# Create a custom resource class with PUT. Up to microversion 1.6, rename one.
#   PUT /resource_classes/{name}
#"placement:resource_classes:update": "rule:admin_or_service_api"

# List a provider's aggregates.
#   GET /resource_providers/{uuid}/aggregates
#"placement:resource_providers:aggregates:list": "rule:admin_or_service_api"

# Replace a provider's aggregates.
#   PUT /resource_providers/{uuid}/aggregates
#"placement:resource_providers:aggregates:update": "rule:admin_or_service_api"

# List the allocations on a provider.
#   GET /resource_providers/{uuid}/allocations
#"placement:resource_providers:allocations:list": "rule:admin_or_service_api"

# Create a provider.
#   POST /resource_providers
#"placement:resource_providers:create": "rule:admin_or_service_api"

# Delete a provider.
#   DELETE /resource_providers/{uuid}
#"placement:resource_providers:delete": "rule:admin_or_service_api"

# Add an inventory to a provider.
#   POST /resource_providers/{uuid}/inventories
#"placement:resource_providers:inventories:create": "rule:admin_or_service_api"

# Delete one or all of a provider's inventories.
#   DELETE /resource_providers/{uuid}/inventories
#   DELETE /resource_providers/{uuid}/inventories/{name}
#"placement:resource_providers:inventories:delete": "rule:admin_or_service_api"

# List a provider's inventories.
#   GET /resource_providers/{uuid}/inventories
#"placement:resource_providers:inventories:list": "rule:admin_or_service_api"

# Show one of a provider's inventories.
#   GET /resource_providers/{uuid}/inventories/{name}
#"placement:resource_providers:inventories:show": "rule:admin_or_service_api"

# Replace one or all of a provider's inventories.
#   PUT /resource_providers/{uuid}/inventories
#   PUT /resource_providers/{uuid}/inventories/{name}
#"placement:resource_providers:inventories:update": "rule:admin_or_service_api"

# List providers.
#   GET /resource_providers
#"placement:resource_providers:list": "rule:admin_or_service_api"

# Show a provider.
#   GET /resource_providers/{uuid}
#"placement:resource_providers:show": "rule:admin_or_service_api"

# Remove all traits from a provider.
#   DELETE /resource_providers/{uuid}/traits
#"placement:resource_providers:traits:delete": "rule:admin_or_service_api"

# List a provider's traits.
#   GET /resource_providers/{uuid}/traits
#"placement:resource_providers:traits:list": "rule:admin_or_service_api"

# Replace a provider's traits.
#   PUT /resource_providers/{uuid}/traits
#"placement:resource_providers:traits:update": "rule:admin_or_service_api"

# Change a provider's name or parent.
#   PUT /resource_providers/{uuid}
#"placement:resource_providers:update": "rule:admin_or_service_api"

# Show how much of a provider is allocated.
#   GET /resource_providers/{uuid}/usages
#"placement:resource_providers:usages": "rule:admin_or_service_api"

# Delete a custom trait.
#   DELETE /traits/{name}
#"placement:traits:delete": "rule:admin_or_service_api"

# List traits.
#   GET /traits
#"placement:traits:list": "rule:admin_or_service_api"

# Check whether a trait exists.
#   GET /traits/{name}
#"placement:traits:show": "rule:admin_or_service_api"

# Create a custom trait.
#   PUT /traits/{name}
#"placement:traits:update": "rule:admin_or_service_api"

# Show how much is allocated to a project or a user.
#   GET /usages
#"placement:usages": "rule:admin_or_project_reader_or_service_api"
