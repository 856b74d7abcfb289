"""What has been released, and so must keep working: names, commands, scripts and saved fits.

These tests use public names only, and pin no wording. They allow additions, and they pass on the
release itself:

    mkdir RELEASE && git archive 91b2522 | tar -x -C RELEASE
    PYTHONPATH=RELEASE/src ./run pytest tests/released

So when one fails, mend the code and not the test.
"""
