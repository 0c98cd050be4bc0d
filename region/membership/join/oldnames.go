package join

// OpenDoor is the old name of Listen.
var OpenDoor = Listen

// Door is the old name of Service.
type Door = Service
