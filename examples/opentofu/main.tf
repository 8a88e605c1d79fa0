# Two web servers on different hosts, with all that they need. docs/user/clients.md has the commands.

terraform {
  required_providers {
    openstack = {
      source  = "terraform-provider-openstack/openstack"
      version = ">= 1.31"
    }
  }
}

variable "public_key_file" {
  default = "~/.ssh/id_ed25519.pub"
}

variable "size" {
  description = "small or large. A change resizes the servers."
  default     = "small"
}

variable "power_state" {
  description = "active or shutoff"
  default     = "active"
}

variable "release" {
  description = "Goes into each server's metadata and tags."
  default     = "1"
}

# The operator's part: flavors for one project, and its quota.

provider "openstack" {
  alias = "admin"
  cloud = "wharfinger"
}

locals {
  sizes = {
    small = { vcpus = 1, ram = 256, disk = 1 }
    large = { vcpus = 2, ram = 512, disk = 2 }
  }
}

data "openstack_identity_project_v3" "demo" {
  provider = openstack.admin
  name     = "demo"
}

resource "openstack_compute_flavor_v2" "web" {
  provider    = openstack.admin
  for_each    = local.sizes
  name        = "web.${each.key}"
  vcpus       = each.value.vcpus
  ram         = each.value.ram
  disk        = each.value.disk
  is_public   = false
  extra_specs = { "hw_rng:allowed" = "True", "billing:class" = each.key }
}

resource "openstack_compute_flavor_access_v2" "web" {
  provider  = openstack.admin
  for_each  = local.sizes
  flavor_id = openstack_compute_flavor_v2.web[each.key].id
  tenant_id = data.openstack_identity_project_v3.demo.id
}

# Old providers send 0 for a limit that is not given here. A destroy leaves the limits in place.
resource "openstack_compute_quotaset_v2" "demo" {
  provider             = openstack.admin
  project_id           = data.openstack_identity_project_v3.demo.id
  instances            = 8
  cores                = 16
  ram                  = 8192
  key_pairs            = 10
  metadata_items       = 64
  server_groups        = 4
  server_group_members = 8
}

# The project's part.

provider "openstack" {
  cloud = "wharfinger-demo"
}

data "openstack_images_image_v2" "demo" {
  name = "demo"
}

resource "openstack_compute_keypair_v2" "deploy" {
  name       = "deploy"
  public_key = file(pathexpand(var.public_key_file))
}

resource "openstack_compute_servergroup_v2" "web" {
  name     = "web"
  policies = ["anti-affinity"]
}

resource "openstack_networking_network_v2" "backend" {
  name = "backend"
}

resource "openstack_networking_subnet_v2" "backend" {
  name       = "backend"
  network_id = openstack_networking_network_v2.backend.id
  cidr       = "192.0.2.0/24"
}

resource "openstack_compute_instance_v2" "web" {
  count        = 2
  name         = "web${count.index + 1}"
  image_id     = data.openstack_images_image_v2.demo.id
  flavor_id    = openstack_compute_flavor_access_v2.web[var.size].flavor_id
  key_pair     = openstack_compute_keypair_v2.deploy.name
  power_state  = var.power_state
  config_drive = true
  metadata     = { role = "web", release = var.release }
  tags         = ["web", "release-${var.release}"]
  user_data    = <<-END
    #cloud-config
    packages: [nginx]
  END

  network {
    name = "private"
  }

  scheduler_hints {
    group = openstack_compute_servergroup_v2.web.id
  }

  depends_on = [openstack_compute_quotaset_v2.demo]
}

resource "openstack_compute_interface_attach_v2" "backend" {
  count       = length(openstack_compute_instance_v2.web)
  instance_id = openstack_compute_instance_v2.web[count.index].id
  network_id  = openstack_networking_subnet_v2.backend.network_id
}

output "addresses" {
  value = { for server in openstack_compute_instance_v2.web : server.name => server.access_ip_v4 }
}
