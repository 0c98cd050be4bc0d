package firecracker

import (
	"encoding/binary"
	"os"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The registers in which CPUID answers.
const (
	eax = iota
	ebx
	ecx
	edx
)

// featureRegisters are the answers of CPUID in which each bit is a feature. Snapshots record
// them in this order, so a new one goes at the end.
var featureRegisters = []struct{ leaf, subleaf, register uint32 }{
	{1, 0, ecx},
	{1, 0, edx},
	{6, 0, eax},
	{7, 0, ebx},
	{7, 0, ecx},
	{7, 0, edx},
	{7, 1, eax},
	{7, 1, edx},
	{7, 2, edx},
	{0xd, 0, eax},
	{0xd, 1, eax},
	{0x4000_0001, 0, eax}, // KVM's own, such as its clock
	{0x8000_0001, 0, ecx},
	{0x8000_0001, 0, edx},
	{0x8000_0007, 0, edx},
	{0x8000_0008, 0, ebx},
	{0x8000_0021, 0, eax},
}

// A cpuidEntry is the kernel's struct kvm_cpuid_entry2.
type cpuidEntry struct {
	leaf, subleaf, _ uint32
	registers        [4]uint32
	_                [3]uint32
}

// guestFeatures returns a bit for each feature that KVM offers a guest. Two hosts with the same
// processor differ in these if their microcode does, or if one is itself a virtual machine.
// It is empty where KVM does not answer, and the probe then says why.
var guestFeatures = sync.OnceValue(func() []byte {
	const getSupportedCPUID = 0xc008ae05
	kvm, err := os.Open("/dev/kvm")
	if err != nil {
		return nil
	}
	defer kvm.Close()
	var cpuid struct { // struct kvm_cpuid2
		count, _ uint32
		entries  [256]cpuidEntry
	}
	cpuid.count = uint32(len(cpuid.entries))
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, kvm.Fd(), getSupportedCPUID, uintptr(unsafe.Pointer(&cpuid)))
	if errno != 0 {
		return nil
	}
	return featureBits(cpuid.entries[:cpuid.count])
})

func featureBits(entries []cpuidEntry) (bits []byte) {
	for _, r := range featureRegisters {
		var value uint32
		i := slices.IndexFunc(entries, func(e cpuidEntry) bool { return e.leaf == r.leaf && e.subleaf == r.subleaf })
		if i >= 0 {
			value = entries[i].registers[r.register]
		}
		bits = binary.BigEndian.AppendUint32(bits, value)
	}
	return bits
}
