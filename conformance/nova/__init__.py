"""Access to the schemas, validators and policy rules of an installed Nova, for the tests in tests/api."""
