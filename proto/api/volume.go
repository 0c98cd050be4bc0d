package api

import "time"

// NewVolume is the body of a volume's create. E2B has only the name.
type NewVolume struct {
	Name string `json:"name"`
	// Region, if empty, is the nearest that the tenant may use.
	Region string `json:"region,omitempty"`
	SizeMB int64  `json:"sizeMB,omitempty"`
}

// Volume answers create, get and list. Lists leave out the token.
type Volume struct {
	VolumeID  string    `json:"volumeID"`
	Name      string    `json:"name"`
	Token     string    `json:"token,omitempty"`
	Region    string    `json:"region"`
	Node      string    `json:"node"`
	SizeMB    int64     `json:"sizeMB"`
	CreatedAt time.Time `json:"createdAt"`
	// Domain comes with the token. E2B's SDKs call https://api.DOMAIN for the content, and without it E2B's.
	Domain string `json:"domain,omitempty"`
	// Rewound is the last time that it may have lost writes, if it ever may have.
	Rewound *VolumeRewind `json:"rewound,omitempty"`
	// RecoveredFrom is the ID of the volume whose lost writes this one holds, if any.
	RecoveredFrom string `json:"recoveredFrom,omitempty"`
}

// VolumeRewind says when a volume came back from its copy, and the time of that copy.
type VolumeRewind struct {
	At time.Time `json:"at"`
	To time.Time `json:"to"`
}

// VolumeMount puts the volume of that name at a path in a sandbox.
type VolumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

// VolumeEntry describes a file, a directory or a symbolic link in a volume.
type VolumeEntry struct {
	Name   string    `json:"name"`
	Type   string    `json:"type"`
	Path   string    `json:"path"`
	Size   int64     `json:"size"`
	Mode   uint32    `json:"mode"`
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  time.Time `json:"atime"`
	Mtime  time.Time `json:"mtime"`
	Ctime  time.Time `json:"ctime"`
	Target string    `json:"target,omitempty"`
}

// VolumeMetadata is the body of a change to a VolumeEntry.
type VolumeMetadata struct {
	UID  *uint32 `json:"uid,omitempty"`
	GID  *uint32 `json:"gid,omitempty"`
	Mode *uint32 `json:"mode,omitempty"`
}
