#!/usr/bin/env python
from agenthost.cli import main

if __name__ == "__main__":
    main()
