"""A guest's domain XML. `domain_xml.DEVICE_KINDS` lists the modules that render and relocate its devices."""
