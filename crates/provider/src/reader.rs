//! Turns ONNX Runtime's graph back into ONNX's messages.
//!
//! Each function that takes pointers needs them to be parts of a graph that is alive.

use crate::fragment::Fragment;
use crate::ort::{Ort, get, list, text};
use bytes::Bytes;
use onnx::proto::{
    AttributeProto, Container, Dimension, Entry, GraphProto, NodeProto, OperatorSetId, TensorProto, TensorShape,
    TensorType, TypeProto, ValueInfo,
};
use ort_sys::{ONNXType, OrtGraph, OrtNode, OrtOpAttr, OrtOpAttrType, OrtTypeInfo, OrtValueInfo};
use std::ptr::{null, null_mut};
use tilewright::{Error, Result};

const EXTERNAL: i32 = 1;
/// The numbers of ONNX's `AttributeType`.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const STRING: i32 = 3;
const TENSOR: i32 = 4;
const GRAPH: i32 = 5;
const FLOATS: i32 = 6;
const INTS: i32 = 7;
const STRINGS: i32 = 8;

pub struct Reader {
    ort: Ort,
    fragment: Fragment,
}

impl Reader {
    /// The graph, and ONNX Runtime's own node for each of the fragment's.
    ///
    /// # Safety
    /// The graph must outlive the fragment and the models made of it, which borrow its weights.
    pub unsafe fn read(ort: Ort, graph: *const OrtGraph) -> Result<(Fragment, Vec<*const OrtNode>)> {
        let mut reader = Self { ort, fragment: Fragment::default() };
        // SAFETY: the caller promised it.
        unsafe {
            reader.fragment.ir_version = get!(ort.Graph_GetOnnxIRVersion(graph))?;
            reader.fragment.opsets = reader.opsets(graph)?;
            reader.fragment.outputs = Self::names(ort, &list!(ort.Graph_GetNumOutputs.Graph_GetOutputs(graph))?)?;
            let inputs = list!(ort.Graph_GetNumInputs.Graph_GetInputs(graph))?;
            reader.fragment.inputs = inputs.iter().map(|&input| reader.value(input)).collect::<Result<_>>()?;
            let inputs = reader.fragment.inputs.iter();
            reader.fragment.values = inputs.map(|input| (input.name.clone(), input.clone())).collect();
            let nodes = list!(ort.Graph_GetNumNodes.Graph_GetNodes(graph))?;
            nodes.iter().try_for_each(|&node| reader.add(node))?;
            Ok((reader.fragment, nodes))
        }
    }

    /// An optional value that is left out has an empty name.
    pub unsafe fn names(ort: Ort, values: &[*const OrtValueInfo]) -> Result<Vec<String>> {
        // SAFETY: the values are alive.
        let name = |value| unsafe { get!(ort.GetValueInfoName(value)).map(|name| text(name)) };
        values.iter().map(|&value| if value.is_null() { Ok(String::new()) } else { name(value) }).collect()
    }

    unsafe fn opsets(&self, graph: *const OrtGraph) -> Result<Vec<OperatorSetId>> {
        let ort = self.ort;
        // SAFETY: the graph is alive, and both arrays have room for the count.
        unsafe {
            let count = get!(ort.Graph_GetNumOperatorSets(graph))?;
            let (mut domains, mut versions) = (vec![null(); count], vec![0; count]);
            ort.check((ort.api.Graph_GetOperatorSets)(graph, domains.as_mut_ptr(), versions.as_mut_ptr(), count))?;
            let opsets = domains.into_iter().zip(versions);
            let mut opsets: Vec<_> =
                opsets.map(|(domain, version)| OperatorSetId { domain: text(domain), version }).collect();
            // Equal graphs must give equal bytes, by which the cache finds their engine.
            opsets.sort_by(|a, b| a.domain.cmp(&b.domain));
            Ok(opsets)
        }
    }

    /// Adds a node of the main graph with its values. One that cannot be read is refused.
    unsafe fn add(&mut self, node: *const OrtNode) -> Result<()> {
        let (ort, position) = (self.ort, self.fragment.nodes.len());
        // SAFETY: the node is alive.
        unsafe {
            let captured = list!(ort.Node_GetNumImplicitInputs.Node_GetImplicitInputs(node))?;
            let (mut proto, values) = self.bare_node(node)?;
            for &value in values.iter().chain(&captured).filter(|value| !value.is_null()) {
                if let Err(error) = self.add_value(value) {
                    self.fragment.refused.insert(position, error.message().into());
                }
            }
            match self.attributes(node) {
                Ok(attributes) => proto.attribute = attributes,
                Err(error) => drop(self.fragment.refused.insert(position, error.message().into())),
            }
            if !text(get!(ort.Node_GetEpName(node))?).is_empty() {
                self.fragment.refused.insert(position, "another provider has claimed it".into());
            }
            self.fragment.captured.push(Self::names(ort, &captured)?);
            self.fragment.nodes.push(proto);
        }
        Ok(())
    }

    unsafe fn add_value(&mut self, value: *const OrtValueInfo) -> Result<()> {
        let ort = self.ort;
        // SAFETY: the value is alive.
        unsafe {
            let info = self.value(value)?;
            let name = info.name.clone();
            self.fragment.values.insert(name.clone(), info);
            if !self.fragment.constants.contains_key(&name) && get!(ort.ValueInfo_IsConstantInitializer(value))? {
                let constant = self.constant(value)?;
                self.fragment.constants.insert(name, constant);
            }
        }
        Ok(())
    }

    /// The node without its attributes, and its inputs and outputs.
    unsafe fn bare_node(&self, node: *const OrtNode) -> Result<(NodeProto, Vec<*const OrtValueInfo>)> {
        let ort = self.ort;
        // SAFETY: the node is alive.
        unsafe {
            let inputs = list!(ort.Node_GetNumInputs.Node_GetInputs(node))?;
            let outputs = list!(ort.Node_GetNumOutputs.Node_GetOutputs(node))?;
            let proto = NodeProto {
                name: text(get!(ort.Node_GetName(node))?),
                op_type: text(get!(ort.Node_GetOperatorType(node))?),
                domain: text(get!(ort.Node_GetDomain(node))?),
                input: Self::names(ort, &inputs)?,
                output: Self::names(ort, &outputs)?,
                ..NodeProto::default()
            };
            Ok((proto, [inputs, outputs].concat()))
        }
    }

    unsafe fn attributes(&mut self, node: *const OrtNode) -> Result<Vec<AttributeProto>> {
        let (ort, mut attributes) = (self.ort, Vec::new());
        // SAFETY: the node is alive, and both arrays have room for the count.
        unsafe {
            for attribute in list!(ort.Node_GetNumAttributes.Node_GetAttributes(node))? {
                attributes.extend(self.attribute(attribute)?);
            }
            let count = get!(ort.Node_GetNumSubgraphs(node))?;
            let (mut graphs, mut names) = (vec![null(); count], vec![null(); count]);
            ort.check((ort.api.Node_GetSubgraphs)(node, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            for (graph, name) in graphs.into_iter().zip(names) {
                let g = Some(self.subgraph(graph)?.into());
                attributes.push(AttributeProto { name: text(name), kind: GRAPH, g, ..AttributeProto::default() });
            }
        }
        // ONNX Runtime keeps them in a hash table.
        attributes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(attributes)
    }

    /// Nothing for a graph.
    unsafe fn attribute(&self, attribute: *const OrtOpAttr) -> Result<Option<AttributeProto>> {
        use OrtOpAttrType::*;
        let (ort, mut proto) = (self.ort, AttributeProto::default());
        // SAFETY: the attribute is alive, and is read as its own type. A tensor is copied before it is released.
        unsafe {
            proto.name = text(get!(ort.OpAttr_GetName(attribute))?);
            let kind = get!(ort.OpAttr_GetType(attribute) as i32)?;
            let is = |known: OrtOpAttrType| kind == known as i32;
            if is(ORT_OP_ATTR_GRAPH) {
                return Ok(None);
            } else if is(ORT_OP_ATTR_INT) {
                (proto.kind, proto.i) = (INT, self.elements(attribute, ORT_OP_ATTR_INT)?[0]);
            } else if is(ORT_OP_ATTR_INTS) {
                (proto.kind, proto.ints) = (INTS, self.elements(attribute, ORT_OP_ATTR_INTS)?);
            } else if is(ORT_OP_ATTR_FLOAT) {
                (proto.kind, proto.f) = (FLOAT, self.elements(attribute, ORT_OP_ATTR_FLOAT)?[0]);
            } else if is(ORT_OP_ATTR_FLOATS) {
                (proto.kind, proto.floats) = (FLOATS, self.elements(attribute, ORT_OP_ATTR_FLOATS)?);
            } else if is(ORT_OP_ATTR_STRING) {
                (proto.kind, proto.s) = (STRING, self.elements::<u8>(attribute, ORT_OP_ATTR_STRING)?.into());
            } else if is(ORT_OP_ATTR_STRINGS) {
                let bytes = self.elements::<u8>(attribute, ORT_OP_ATTR_STRINGS)?;
                let strings = bytes.strip_suffix(&[0]).into_iter().flat_map(|all| all.split(|&byte| byte == 0));
                (proto.kind, proto.strings) = (STRINGS, strings.map(Bytes::copy_from_slice).collect());
            } else if is(ORT_OP_ATTR_TENSOR) {
                let value = get!(ort.OpAttr_GetTensorAttributeAsOrtValue(attribute))?;
                let copy = |tensor: TensorProto| TensorProto { raw_data: tensor.raw_data.to_vec().into(), ..tensor };
                let tensor = ort.borrow_tensor(value).map(copy);
                (ort.api.ReleaseValue)(value);
                (proto.kind, proto.t) = (TENSOR, Some(tensor?.into()));
            } else {
                return Err(Error::unsupported(format!("ONNX Runtime does not pass on attribute {:?}", proto.name)));
            }
        }
        Ok(Some(proto))
    }

    /// `T` must be the type of the attribute's elements.
    unsafe fn elements<T: Clone + Default>(&self, attribute: *const OrtOpAttr, kind: OrtOpAttrType) -> Result<Vec<T>> {
        let (ort, mut bytes) = (self.ort, 0);
        // SAFETY: the attribute is alive, and no more is written than there is room for.
        unsafe {
            // With no room the call fails, but gives the size.
            ort.check((ort.api.ReadOpAttr)(attribute, kind, null_mut(), 0, &mut bytes)).ok();
            let mut elements = vec![T::default(); bytes.div_ceil(size_of::<T>())];
            ort.check((ort.api.ReadOpAttr)(attribute, kind, elements.as_mut_ptr().cast(), bytes, &mut bytes))?;
            Ok(elements)
        }
    }

    unsafe fn subgraph(&mut self, graph: *const OrtGraph) -> Result<GraphProto> {
        let (ort, mut proto) = (self.ort, GraphProto::default());
        // SAFETY: the graph is alive.
        unsafe {
            for input in list!(ort.Graph_GetNumInputs.Graph_GetInputs(graph))? {
                proto.input.push(self.value(input)?);
            }
            for output in list!(ort.Graph_GetNumOutputs.Graph_GetOutputs(graph))? {
                proto.output.push(self.value(output)?);
            }
            for initializer in list!(ort.Graph_GetNumInitializers.Graph_GetInitializers(graph))? {
                if !get!(ort.ValueInfo_IsFromOuterScope(initializer))? {
                    proto.initializer.push(self.constant(initializer)?);
                }
            }
            proto.initializer.sort_by(|a, b| a.name.cmp(&b.name));
            for node in list!(ort.Graph_GetNumNodes.Graph_GetNodes(graph))? {
                proto.node.push(NodeProto { attribute: self.attributes(node)?, ..self.bare_node(node)?.0 });
            }
        }
        Ok(proto)
    }

    /// The elements stay where they are, and stand in the model as external data.
    unsafe fn constant(&mut self, value: *const OrtValueInfo) -> Result<TensorProto> {
        let ort = self.ort;
        // SAFETY: the value is alive, and so is its tensor until the graph ends.
        let (name, mut tensor) = unsafe {
            let (name, tensor) = (get!(ort.GetValueInfoName(value))?, get!(ort.ValueInfo_GetInitializerValue(value))?);
            if tensor.is_null() {
                return Err(Error::unsupported(format!("ONNX Runtime does not pass on the weight {:?}", text(name))));
            }
            (text(name), ort.borrow_tensor(tensor)?)
        };
        let location = self.fragment.keep_weight(&name, std::mem::take(&mut tensor.raw_data));
        let external_data = vec![Entry { key: "location".into(), value: location }];
        Ok(TensorProto { name, external_data, data_location: EXTERNAL, ..tensor })
    }

    unsafe fn value(&self, value: *const OrtValueInfo) -> Result<ValueInfo> {
        let ort = self.ort;
        // SAFETY: the value is alive, and owns its type.
        unsafe {
            // A value whose type was not inferred makes the call fail, or gives null.
            let info = get!(ort.GetValueInfoTypeInfo(value)).ok().filter(|info| !info.is_null());
            let ty = info.map(|info| self.type_of(info)).transpose()?;
            Ok(ValueInfo { name: text(get!(ort.GetValueInfoName(value))?), ty })
        }
    }

    /// The elements of a sequence or an optional have no type, since neither crosses a partition's border.
    unsafe fn type_of(&self, info: *const OrtTypeInfo) -> Result<TypeProto> {
        let (ort, mut ty) = (self.ort, TypeProto::default());
        // SAFETY: the type is alive, and is cast only to what it is. `names` has room for the rank.
        unsafe {
            let kind = get!(ort.GetOnnxTypeFromTypeInfo(info) as i32)?;
            if kind == ONNXType::ONNX_TYPE_SEQUENCE as i32 {
                ty.sequence = Some(Container::default().into());
            } else if kind == ONNXType::ONNX_TYPE_OPTIONAL as i32 {
                ty.optional = Some(Container::default().into());
            } else if kind == ONNXType::ONNX_TYPE_TENSOR as i32 {
                let tensor = get!(ort.CastTypeInfoToTensorInfo(info))?;
                let (elem_type, sizes) = ort.type_and_dims(tensor)?;
                let mut names = vec![null(); sizes.len()];
                ort.check((ort.api.GetSymbolicDimensions)(tensor, names.as_mut_ptr(), names.len()))?;
                let dim = |(size, name)| Dimension { value: Some(size).filter(|&size| size >= 0), param: text(name) };
                let shape = TensorShape { dim: sizes.into_iter().zip(names).map(dim).collect() };
                let shape = (ort.api.TensorTypeAndShape_HasShape)(tensor).then_some(shape);
                ty.tensor = Some(TensorType { elem_type, shape });
            }
        }
        Ok(ty)
    }
}
