"""AnfAlgo: the queries on nodes, gathered under one name."""

from ge.anf import device, inferred, structure


class AnfAlgo:
    """Arguments come in the order that MindSpore gives them."""

    visit_kernel = staticmethod(structure.visit_kernel)
    get_prev_node_output = staticmethod(structure.get_prev_node_output)
    get_all_output_with_index = staticmethod(structure.get_all_output_with_index)
    get_input_tensor_num = staticmethod(structure.get_input_tensor_num)
    get_output_tensor_num = staticmethod(structure.get_output_tensor_num)
    is_real_kernel = staticmethod(structure.is_real_kernel)
    is_real_cnode_kernel = staticmethod(structure.is_real_cnode_kernel)
    is_parameter_weight = staticmethod(structure.is_parameter_weight)
    get_cnode_primitive = staticmethod(structure.get_cnode_primitive)
    get_cnode_name = staticmethod(structure.get_cnode_name)
    get_node_debug_string = staticmethod(structure.get_node_debug_string)

    set_node_attr = staticmethod(inferred.set_node_attr)
    has_node_attr = staticmethod(inferred.has_node_attr)
    get_node_attr = staticmethod(inferred.get_node_attr)
    copy_node_attr = staticmethod(inferred.copy_node_attr)
    copy_node_attrs = staticmethod(inferred.copy_node_attrs)
    erase_node_attr = staticmethod(inferred.erase_node_attr)
    get_output_infer_shape = staticmethod(inferred.get_output_infer_shape)
    get_output_infer_data_type = staticmethod(inferred.get_output_infer_data_type)
    get_prev_node_output_infer_shape = staticmethod(inferred.get_prev_node_output_infer_shape)
    get_prev_node_output_infer_data_type = staticmethod(
        inferred.get_prev_node_output_infer_data_type
    )
    set_output_infer_type_and_shape = staticmethod(inferred.set_output_infer_type_and_shape)
    copy_abstract = staticmethod(inferred.copy_abstract)

    get_output_format = staticmethod(device.get_output_format)
    get_input_format = staticmethod(device.get_input_format)
    get_prev_node_output_format = staticmethod(device.get_prev_node_output_format)
    get_output_device_data_type = staticmethod(device.get_output_device_data_type)
    get_input_device_data_type = staticmethod(device.get_input_device_data_type)
    get_prev_node_output_device_data_type = staticmethod(
        device.get_prev_node_output_device_data_type
    )
    get_output_device_shape = staticmethod(device.get_output_device_shape)
    get_input_device_shape = staticmethod(device.get_input_device_shape)
    get_output_addr = staticmethod(device.get_output_addr)
    get_prev_node_output_addr = staticmethod(device.get_prev_node_output_addr)
    get_workspace_addr = staticmethod(device.get_workspace_addr)
    set_output_addr = staticmethod(device.set_output_addr)
    set_workspace_addr = staticmethod(device.set_workspace_addr)
    get_kernel_type = staticmethod(device.get_kernel_type)
    get_fusion_type = staticmethod(device.get_fusion_type)
    get_processor = staticmethod(device.get_processor)
    get_select_kernel_build_info = staticmethod(device.get_select_kernel_build_info)
    set_select_kernel_build_info = staticmethod(device.set_select_kernel_build_info)
    get_kernel_mod = staticmethod(device.get_kernel_mod)
    set_kernel_mod = staticmethod(device.set_kernel_mod)
    get_stream_id = staticmethod(device.get_stream_id)
    set_stream_id = staticmethod(device.set_stream_id)
