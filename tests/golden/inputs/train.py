import sys
import time

import trainbench

for _ in trainbench.steps(range(10**6), samples=int(sys.argv[1])):
    time.sleep(0.002)
