"""Files that go into a job's pods, under /opt/tidegate. Each runtime has more in a folder like this.

They run in the user's image, so they need only a POSIX shell and Python 3.6, and import nothing of Tidegate.
They keep their state in /dev/shm, which every container can write. An emptyDir would stop `kubectl drain`.
"""
