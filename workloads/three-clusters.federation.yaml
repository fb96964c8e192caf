# The defaults are for larger clusters. These suit the load policy best here.
minPending: 0
maxPending: 20
