"""Runs a client's own tests, in the client's environment. All that are not left out must pass: a skip is a failure."""

import argparse
import re
import sys
import unittest


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def load(name):
    loader = unittest.TestLoader()
    is_module = name.rpartition(".")[2].startswith("test_")
    return flatten(loader.loadTestsFromName(name) if is_module else loader.discover(name))


def short_name(test):
    return ".".join(test.id().split(".")[-2:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a package or a module")
    parser.add_argument("--leave-out", nargs="*", default=[], metavar="CLASS.TEST")
    parser.add_argument("--take", nargs="*", default=[], metavar="CLASS.TEST", help="leave out all others")
    parser.add_argument("--only", default="", metavar="REGEX")
    options = parser.parse_args()

    tests = list(load(options.source))
    if unknown := {*options.leave_out, *options.take} - set(map(short_name, tests)):
        sys.exit(f"There are no such tests: {sorted(unknown)}")
    names = set(options.take or map(short_name, tests)) - set(options.leave_out)
    wanted = [test for test in tests if short_name(test) in names]
    chosen = [test for test in wanted if re.search(options.only, test.id())]
    result = unittest.TextTestRunner(verbosity=2, buffer=True).run(unittest.TestSuite(chosen))
    if not chosen or not result.wasSuccessful() or result.skipped:
        sys.exit("Not every test ran and passed.")
    print(f"{result.testsRun} of {len(tests)} passed; {len(tests) - len(wanted)} are left out.")


if __name__ == "__main__":
    main()
