package boot

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
)

const (
	sectorBytes = 512
	// headSectors are the first block of an image, which is that of its top layer.
	headSectors = 8

	mapperControl = "/dev/mapper/control"
	mappedImage   = "/dev/dm-0"
)

// awaitDisk leaves it to the caller to fail if the disk never comes.
func awaitDisk(path string) {
	for began := time.Now(); unix.Access(path, unix.F_OK) != nil && time.Since(began) < diskWait; {
		time.Sleep(time.Millisecond)
	}
}

// imageDevice returns the device that has the image, and makes that of its layers if it has several.
func imageDevice() (string, error) {
	upper, _ := strconv.Atoi(os.Getenv(guestpb.UpperLayersVariable)) // none if it is not set
	if upper == 0 {
		return imageDisk, nil
	}
	disks := []string{imageDisk}
	for i := range upper {
		disks = append(disks, fmt.Sprintf("/dev/vd%c", 'c'+i))
	}
	targets := []linear{{disk: disks[upper], sectors: headSectors}}
	for _, disk := range disks {
		awaitDisk(disk)
		sectors, err := sectorsOf(disk)
		if err != nil {
			return "", err
		}
		targets = append(targets, linear{disk: disk, sectors: sectors})
	}
	targets[1].offset = headSectors
	targets[1].sectors -= headSectors
	if targets[1].sectors == 0 {
		targets = slices.Delete(targets, 1, 2)
	}
	if err := mapDevice(targets); err != nil {
		return "", fmt.Errorf("joining the image's layers: %w; the kernel needs the device mapper, so run "+
			"`skerry setup --rebuild` on the node, or build your own with CONFIG_BLK_DEV_DM", err)
	}
	return mappedImage, nil
}

func sectorsOf(disk string) (uint64, error) {
	f, err := os.Open(disk)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	return uint64(size) / sectorBytes, err
}

// A linear target is a range of a disk.
type linear struct {
	disk            string
	offset, sectors uint64
}

// mapDevice makes the first device of the device mapper, with the targets end to end.
func mapDevice(targets []linear) error {
	control, err := os.OpenFile(mapperControl, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	var table []byte
	var start uint64
	for _, target := range targets {
		var parameters [64]byte
		copy(parameters[:], fmt.Sprint(target.disk, " ", target.offset))
		spec := unix.DmTargetSpec{
			Sector_start: start, Length: target.sectors, Next: uint32(unix.SizeofDmTargetSpec + len(parameters)),
		}
		copy(spec.Target_type[:], "linear")
		table, _ = binary.Append(table, binary.NativeEndian, spec) // it has a fixed size
		table = append(table, parameters[:]...)
		start += target.sectors
	}
	if err := callMapper(control, unix.DM_DEV_CREATE, 0, nil); err != nil {
		return err
	}
	if err := callMapper(control, unix.DM_TABLE_LOAD, len(targets), table); err != nil {
		return err
	}
	return callMapper(control, unix.DM_DEV_SUSPEND, 0, nil) // without DM_SUSPEND_FLAG, this starts it
}

func callMapper(control *os.File, request uintptr, targets int, table []byte) error {
	head := unix.DmIoctl{
		Version: [3]uint32{unix.DM_VERSION_MAJOR}, Flags: unix.DM_READONLY_FLAG, Target_count: uint32(targets),
		Data_start: unix.SizeofDmIoctl, Data_size: uint32(unix.SizeofDmIoctl + len(table)),
	}
	copy(head.Name[:], "image")
	data, _ := binary.Append(nil, binary.NativeEndian, head) // it has a fixed size
	data = append(data, table...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(&data[0]))); errno != 0 {
		return os.NewSyscallError("ioctl", errno)
	}
	return nil
}
