"""Another service, such as Blazar, that creates, resizes and deletes providers below the nodes."""

from wharfinger.common.model import Flavor, Inventory
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders

SLOT, FAST = "CUSTOM_SLOT", "CUSTOM_FAST"
# Only the flavor that requires the trait takes this many, so a claim's amount shows which children suit it.
FAST_SLOTS = 2
FLAVORS = [
    Flavor(id=name, name=name, vcpus=1, memory_mb=512, root_gb=disk, extra_specs=specs)
    for name, disk, specs in [
        ("slot", 1, {f"resources:{SLOT}": "1"}),
        ("fast", 2, {f"resources:{SLOT}": str(FAST_SLOTS), f"trait:{FAST}": "required"}),
    ]
]


class ChildProviders:
    """Each node begins with a plain child and a grandchild that has the trait. With `ample`, those never run short."""

    def __init__(self, cloud, *, ample):
        self.cloud, self.world, self.random = cloud, cloud.world, cloud.world.random
        self._node_ids = [site.node_id for site in cloud.sites().values()]
        self._changeable = []
        for node_id in self._node_ids:
            total = 1000 if ample else self.random.choice([4, 10])
            child_id = self._create(node_id, total, ())
            grandchild_id = self._create(child_id, total, (FAST,))
            self._changeable += [] if ample else [child_id, grandchild_id]

    def change(self):
        """It never shrinks an inventory below its usage, so that no child may ever be overfull."""
        total = self.random.randint(1, 4)
        if not self._changeable or self.random.random() < 0.4:
            traits = self.random.choice([(), (FAST,)])
            self._changeable.append(self._create(self.random.choice(self._node_ids), total, traits))
        else:
            child_id = self.random.choice(self._changeable)
            self.cloud.write(lambda db: self._delete_or_resize(LockedProviders(db), child_id, total))

    def _create(self, parent_id, total, traits):
        def work(db):
            providers = LockedProviders(db)
            providers.lock([child_id, parent_id])
            if parent := providers.get(parent_id):
                place = {"id": child_id, "name": child_id, "parent_id": parent_id, "root_id": parent.root_id}
                providers.create(Provider(inventories={SLOT: Inventory(total=total)}, traits=traits, **place))

        child_id = self.world.new_id()
        self.world.log(f"a service creates the provider {child_id[:8]}")
        self.cloud.write(work)
        return child_id

    def _delete_or_resize(self, providers, child_id, total):
        if not (child := providers.get(child_id)):
            return
        if child.used or providers.children([child_id]):
            self.world.log(f"a service resizes the provider {child_id[:8]}")
            providers.revise(child_id, inventories={SLOT: Inventory(total=max(total, child.used.get(SLOT, 0)))})
            providers.write()
        else:
            self.world.log(f"a service deletes the provider {child_id[:8]}")
            providers.delete(child_id)
