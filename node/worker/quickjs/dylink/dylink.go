// Package dylink links WebAssembly shared libraries to a main module on wazero, with the same places in memory and
// in the function table as quickjs-wasi's loader gives them. So one memory runs under both.
//
// wazero takes each import from one named module, and has no calls to make a global or to change a table. So two
// small modules are generated for each library: one that has all that it imports, and one that fills in tables
// once it exists.
package dylink

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
)

const (
	mainTable = "__indirect_function_table"
	ownTable  = "own_functions"
)

// A Library is a compiled shared library. It needs a runtime that keeps custom sections.
type Library struct {
	Module wazero.CompiledModule
	// FunctionPointers are the names that it imports from GOT.func, in order, and Addresses those from GOT.mem.
	// wazero does not list imported globals.
	FunctionPointers []string
	Addresses        []string
}

// Sizes returns how many bytes of memory and entries of the table the library has of its own.
func (l Library) Sizes() (memory, table uint32, err error) {
	const memoryInfo = 1
	for _, section := range l.Module.CustomSections() {
		if section.Name() != "dylink.0" || !bytes.HasPrefix(section.Data(), []byte{memoryInfo}) {
			continue
		}
		r := bytes.NewReader(section.Data()[1:])
		var fields [4]uint64 // the length of the rest, the memory's size, its alignment, and the table's size
		for i := range fields {
			if fields[i], err = binary.ReadUvarint(r); err != nil {
				return 0, 0, fmt.Errorf("reading dylink.0: %w", err)
			}
		}
		return uint32(fields[1]), uint32(fields[3]), nil
	}
	return 0, 0, errors.New("the module is not a shared library")
}

// A Placed is a library at its place in one main module. It serves all instances of that module.
type Placed struct {
	// TableEnd is the size of the table with this library in it.
	TableEnd uint32

	runtime                 wazero.Runtime
	imports, library, fills wazero.CompiledModule
}

// Place gives a library the memory at memoryBase. tableBase is the size of the table before it.
func Place(
	ctx context.Context, runtime wazero.Runtime, main wazero.CompiledModule, l Library, memoryBase, tableBase uint32,
) (*Placed, error) {
	_, tableSize, err := l.Sizes()
	if err != nil {
		return nil, err
	}
	g := glue{main: main.ExportedFunctions(), library: l, memoryBase: memoryBase, tableBase: tableBase}
	g.pointersBase = tableBase + tableSize
	g.sortImports()
	p := &Placed{TableEnd: g.tableEnd(), runtime: runtime, library: l.Module}
	if p.imports, err = runtime.CompileModule(ctx, g.importsModule()); err != nil {
		return nil, err
	}
	if len(g.pointers)+len(g.others) > 0 {
		p.fills, err = runtime.CompileModule(ctx, g.fillsModule())
	}
	return p, err
}

// Instantiate adds the library to an instance of the main module, which has all libraries before it. That writes
// the library's data into the memory, where it is not yet relocated. The library is the first of the modules that
// are returned, and all are to be closed, also after an error.
func (p *Placed) Instantiate(ctx context.Context, main api.Module) ([]api.Module, error) {
	named := map[string]api.Module{"main": main}
	ctx = experimental.WithImportResolver(ctx, func(name string) api.Module { return named[name] })
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions()

	imports, err := p.runtime.InstantiateModule(ctx, p.imports, config)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"env", "GOT.mem", "GOT.func"} {
		named[name] = imports
	}
	library, err := p.runtime.InstantiateModule(ctx, p.library, config)
	if err != nil {
		return []api.Module{imports}, err
	}
	modules := []api.Module{library, imports}
	if p.fills == nil {
		return modules, nil
	}
	named["library"] = library
	fills, err := p.runtime.InstantiateModule(ctx, p.fills, config)
	if err != nil {
		return modules, err
	}
	return append(modules, fills), nil
}

// glue generates the two modules of one library.
type glue struct {
	main    map[string]api.FunctionDefinition
	library Library

	memoryBase, tableBase uint32
	pointersBase          uint32 // where the table has pointers

	fromMain []api.FunctionDefinition // the imports that the main module has
	others   []api.FunctionDefinition // C++ imports some of its own functions; the rest trap if they are called
	pointers []string                 // the FunctionPointers that the main module has; the rest are null
}

func (g *glue) sortImports() {
	for _, function := range g.library.Module.ImportedFunctions() {
		module, name, _ := function.Import()
		switch {
		case module != "env":
		case g.main[name] != nil:
			g.fromMain = append(g.fromMain, function)
		default:
			g.others = append(g.others, function)
		}
	}
	for _, name := range g.library.FunctionPointers {
		if g.main[name] != nil {
			g.pointers = append(g.pointers, name)
		}
	}
}

func (g *glue) tableEnd() uint32 { return g.pointersBase + uint32(len(g.pointers)) }

func nameOf(imported api.FunctionDefinition) string {
	_, name, _ := imported.Import()
	return name
}

// importsModule has all that the library imports, and grows the main table when it starts.
func (g *glue) importsModule() []byte {
	var m module
	for _, function := range g.fromMain {
		m.export(nameOf(function), kindFunction, m.importFunction("main", nameOf(function), function))
	}
	m.export("memory", kindMemory, m.importMemory("main", "memory"))
	m.export("__stack_pointer", kindGlobal, m.importMutableGlobal("main", "__stack_pointer"))
	shared := m.importTable("main", mainTable)
	m.export(mainTable, kindTable, shared)

	m.export("__memory_base", kindGlobal, m.addGlobal(g.memoryBase, false))
	m.export("__table_base", kindGlobal, m.addGlobal(g.tableBase, false))
	for _, name := range g.library.Addresses {
		m.export(name, kindGlobal, m.addGlobal(0, true))
	}
	for _, name := range g.library.FunctionPointers {
		var index uint32
		if i := slices.Index(g.pointers, name); i >= 0 {
			index = g.pointersBase + uint32(i)
		}
		m.export(name, kindGlobal, m.addGlobal(index, true))
	}

	own := m.addTable(uint32(len(g.others)))
	m.export(ownTable, kindTable, own)
	for i, function := range g.others {
		m.export(nameOf(function), kindFunction, m.addForwarder(function, own, uint32(i)))
	}
	m.growTableAtStart(shared, g.tableEnd()-g.tableBase)
	return m.encode()
}

// fillsModule puts into the tables what the library's own elements do not.
func (g *glue) fillsModule() []byte {
	var m module
	shared := m.importTable("env", mainTable)
	own := m.importTable("env", ownTable)
	for i, name := range g.pointers {
		m.setElement(shared, g.pointersBase+uint32(i), m.importFunction("main", name, g.main[name]))
	}
	exported := g.library.Module.ExportedFunctions()
	for i, function := range g.others {
		if exported[nameOf(function)] != nil {
			m.setElement(own, uint32(i), m.importFunction("library", nameOf(function), function))
		}
	}
	return m.encode()
}
