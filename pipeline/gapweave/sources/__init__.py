"""From files, pushed data and messages to `Records`.

A parser turns bytes into a `Sheet`; `shape` finds its times, entities and numbers; `assemble` applies what
depends on earlier records. The first two are pure, and run on any worker.
"""
