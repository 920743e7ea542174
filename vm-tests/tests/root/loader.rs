//! The committed object is a standard one: a loader that hcp does not use takes it too.

use hcp::agent::bpf::{Kernel, OBJECT};
use hcp_tests::prelude::*;
use libbpf_rs::ObjectBuilder;
use object::{Object, ObjectSection, ObjectSymbol};

#[apply(test!)]
fn libbpf_opens_and_loads_the_object(_: &World) {
    needs_guest_root();
    let kernel = Kernel::read().unwrap();
    let layout = bytemuck::bytes_of(&kernel.layout);
    let file = object::File::parse(OBJECT).unwrap();
    let symbol = file.symbol_by_name("LAYOUT").unwrap();
    let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
    assert_eq!(symbol.size(), layout.len() as u64);

    let mut opened = ObjectBuilder::default().open_memory(OBJECT).unwrap();
    let holds_layout = |name: &str| name.ends_with(section.name().unwrap());
    let mut globals =
        opened.maps_mut().find(|it| holds_layout(it.name().to_str().unwrap())).unwrap();
    let value = &mut globals.initial_value_mut().unwrap()[symbol.address() as usize..];
    value[..layout.len()].copy_from_slice(layout);
    for mut program in opened.progs_mut() {
        program.set_autoload(kernel.needs(program.name().to_str().unwrap()));
    }
    let loaded = opened.load().unwrap();
    assert!(loaded.progs().any(|program| program.name() == "file_open" && program.autoload()));
}
