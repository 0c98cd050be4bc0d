package dylink

import (
	"encoding/binary"

	"github.com/tetratelabs/wazero/api"
)

// The kinds of imports and exports, in WebAssembly's binary format.
const (
	kindFunction = iota
	kindTable
	kindMemory
	kindGlobal
)

const (
	sectionType     = 1
	sectionImport   = 2
	sectionFunction = 3
	sectionTable    = 4
	sectionGlobal   = 6
	sectionExport   = 7
	sectionStart    = 8
	sectionElement  = 9
	sectionCode     = 10
)

const (
	typeFunction = 0x60
	typeFuncRef  = 0x70

	opEnd          = 0x0b
	opCallIndirect = 0x11
	opDrop         = 0x1a
	opLocalGet     = 0x20
	opConst        = 0x41
	opRefNull      = 0xd0
	opMisc         = 0xfc
	opTableGrow    = 15 // after opMisc

	noMaximum = 0 // begins the limits of a table or a memory
)

// A module is a WebAssembly module that is being written. Each kind's imports come before its definitions, and
// a method that adds one returns its index.
type module struct {
	sections [sectionCode + 1]struct {
		count uint32
		data  []byte
	}
	counts [kindGlobal + 1]uint32
}

func appendNumber(b []byte, n uint32) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendVector[T string | []byte](b []byte, items T) []byte {
	return append(appendNumber(b, uint32(len(items))), items...)
}

// appendConst appends an i32.const, whose number is signed. It has to be below 1<<31.
func appendConst(b []byte, n uint32) []byte {
	b = appendNumber(append(b, opConst), n)
	if last := len(b) - 1; b[last]&0x40 != 0 { // which would be the sign
		b[last] |= 0x80
		b = append(b, 0)
	}
	return b
}

func (m *module) add(section int, entry []byte) uint32 {
	s := &m.sections[section]
	s.data = append(s.data, entry...)
	s.count++
	return s.count - 1
}

func (m *module) nextIndex(kind byte) uint32 {
	m.counts[kind]++
	return m.counts[kind] - 1
}

func (m *module) addType(params, results []api.ValueType) uint32 {
	return m.add(sectionType, appendVector(appendVector([]byte{typeFunction}, params), results))
}

func (m *module) addImport(from, name string, kind byte, description ...byte) uint32 {
	entry := append(appendVector(appendVector(nil, from), name), kind)
	m.add(sectionImport, append(entry, description...))
	return m.nextIndex(kind)
}

func (m *module) importFunction(from, name string, like api.FunctionDefinition) uint32 {
	typeIndex := m.addType(like.ParamTypes(), like.ResultTypes())
	return m.addImport(from, name, kindFunction, appendNumber(nil, typeIndex)...)
}

func (m *module) importTable(from, name string) uint32 {
	return m.addImport(from, name, kindTable, typeFuncRef, noMaximum, 0)
}

func (m *module) importMemory(from, name string) uint32 {
	return m.addImport(from, name, kindMemory, noMaximum, 0)
}

func (m *module) importMutableGlobal(from, name string) uint32 {
	return m.addImport(from, name, kindGlobal, api.ValueTypeI32, 1)
}

func (m *module) addGlobal(value uint32, mutable bool) uint32 {
	entry := []byte{api.ValueTypeI32, 0}
	if mutable {
		entry[1] = 1
	}
	m.add(sectionGlobal, append(appendConst(entry, value), opEnd))
	return m.nextIndex(kindGlobal)
}

func (m *module) addTable(size uint32) uint32 {
	m.add(sectionTable, appendNumber([]byte{typeFuncRef, noMaximum}, size))
	return m.nextIndex(kindTable)
}

func (m *module) addFunction(typeIndex uint32, instructions []byte) uint32 {
	const noLocals = 0
	m.add(sectionFunction, appendNumber(nil, typeIndex))
	m.add(sectionCode, appendVector(nil, append(append([]byte{noLocals}, instructions...), opEnd)))
	return m.nextIndex(kindFunction)
}

// addForwarder adds a function that passes its arguments to an entry of a table.
func (m *module) addForwarder(like api.FunctionDefinition, table, entry uint32) uint32 {
	typeIndex := m.addType(like.ParamTypes(), like.ResultTypes())
	var code []byte
	for i := range like.ParamTypes() {
		code = appendNumber(append(code, opLocalGet), uint32(i))
	}
	code = append(appendConst(code, entry), opCallIndirect)
	return m.addFunction(typeIndex, appendNumber(appendNumber(code, typeIndex), table))
}

func (m *module) growTableAtStart(table, by uint32) {
	code := append(appendConst([]byte{opRefNull, typeFuncRef}, by), opMisc, opTableGrow)
	start := m.addFunction(m.addType(nil, nil), append(appendNumber(code, table), opDrop))
	m.add(sectionStart, appendNumber(nil, start))
}

func (m *module) setElement(table, entry, function uint32) {
	const activeInTable, ofFunctions = 2, 0
	segment := append(appendConst(appendNumber([]byte{activeInTable}, table), entry), opEnd, ofFunctions, 1)
	m.add(sectionElement, appendNumber(segment, function))
}

func (m *module) export(name string, kind byte, index uint32) {
	m.add(sectionExport, appendNumber(append(appendVector(nil, name), kind), index))
}

func (m *module) encode() []byte {
	encoded := []byte("\x00asm\x01\x00\x00\x00")
	for id, section := range m.sections {
		if section.count == 0 {
			continue
		}
		var contents []byte
		if id != sectionStart { // which is one index, and no vector
			contents = appendNumber(nil, section.count)
		}
		encoded = appendVector(append(encoded, byte(id)), append(contents, section.data...))
	}
	return encoded
}
